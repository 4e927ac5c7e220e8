#pragma once

#include "server/common/http_types.h"

namespace aenv::server {

// A gateway sends this header to get [KEY, ITEM] in place of each item, so that it can merge its nodes'
// pages.
constexpr const char* kPageKeysHeader = "Aenv-Page-Keys";

// Replies with one page of an E2B listing, as the query's `limit` and `nextToken` ask. Each item comes with a
// unique key that gives the order, so no item is repeated or missed when others come and go between pages.
// `more_follow` says that there are further items, which the caller has left out.
void reply_with_page(Exchange& exchange, std::vector<std::pair<std::string, Json>> items, bool descending,
                     bool more_follow = false);

}  // namespace aenv::server
