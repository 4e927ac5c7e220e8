#pragma once

#include "server/common/http_types.h"

namespace aenv::server {

// A gateway sends this header to get [KEY, ITEM] in place of each item, so that it can merge its nodes'
// pages.
constexpr const char* kPageKeysHeader = "Aenv-Page-Keys";

// Replies with one page of an E2B listing, as the query's `limit` and `nextToken` ask. Each item comes with a
// unique sort key, so no item is repeated or missed when other items are added or removed between pages.
// `more_follow` says that there are further items after those in `items`.
void reply_with_page(Exchange& exchange, std::vector<std::pair<std::string, Json>> items, bool descending,
                     bool more_follow = false);

}  // namespace aenv::server
