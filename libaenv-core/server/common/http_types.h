#pragma once

#include "http/exchange.h"
#include "http/fields.h"
#include "http/pattern.h"
#include "http/status.h"

namespace aenv::server {

// The three names from http/ that nearly every handler has in its signature or its first line.
using http::Exchange;
using http::JsonFields;
using http::Parameters;

}  // namespace aenv::server
