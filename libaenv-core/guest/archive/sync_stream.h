#pragma once

#include "guest/archive/sync_plan.h"

// The bytes that carry out a sync: a plan, and then the content of each of its files in order.
//
// The plan comes after its length, in 8 bytes. A file's content is a series of pieces, each of which is its
// offset in 8 bytes, its length in 4, and its data. A piece of length 0 ends the file. Its offset is 0 if the
// file is whole, and 1 if the file changed while it was read and is to be dropped. Numbers are little-endian.
namespace aenv::guest {

void send_plan(const SyncPlan& plan, const ByteSink& sink);
// Sends the content of one file. If the file has changed since it was listed, this throws kRetry before it
// ends the file.
void send_content(const Path& top, const ListedEntry& entry, const ByteSink& sink);
// Sends the content of all the plan's files. A file that has changed is dropped, so that it does not hold up
// the others, and the first such file is thrown as kRetry at the end.
void send_contents(const Path& top, const SyncPlan& plan, const ByteSink& sink);

// Carries out the plan that is read from `input` on the file or tree `top`. The content may come from a
// guest.
void receive_sync(int input, const Path& top, ExtractOptions options);

}  // namespace aenv::guest
