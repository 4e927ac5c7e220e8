#pragma once

#include "http/exchange.h"
#include "http/fields.h"
#include "http/log.h"
#include "http/pattern.h"
#include "http/status.h"

namespace aenv::server {

// The names from http/ that every handler uses.
using http::Exchange;
using http::JsonFields;
using http::Log;
using http::Parameters;
using http::same_name;
using http::Stream;

}  // namespace aenv::server
