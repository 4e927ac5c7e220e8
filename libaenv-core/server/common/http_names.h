#pragma once

#include "http/exchange.h"
#include "http/log.h"

// The words of http/ that every handler uses.
namespace aenv::server {

using http::ClientGone;
using http::Exchange;
using http::JsonFields;
using http::GuestError;
using http::HttpError;
using http::Log;
using http::refuse;
using http::same_name;
using http::status_of;
using http::Stream;

}  // namespace aenv::server
