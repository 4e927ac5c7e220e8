#pragma once

#include <string>
#include <vector>

namespace aenv::guest {

// The guest's side of --copy and `aenv-vm sync`. guest/archive/ has the formats. Each job is "sync-tree" and:
//
//   list-source PATH PATTERN...       the listing of PATH on stdout, without what the patterns match
//   list-destination PATH USER all|some PATTERN...
//                                     USER's UID and GID, and then the listing. With "some", only the folders
//                                     that stdin names are entered.
//   send PATH                         the content of the files of the plan on stdin
//   receive PATH USER                 carries out the sync on stdin, and gives the files to USER
//   watch PATH PATTERN...             a byte on stdout at once, and another after each change
//   attach SLOT BYTES PATH            mounts the disk of a copy. It exits with the status of kRetry, and
//   mounts
//                                     nothing, if the disk would hide something.
//
// `words` begins with "sync-tree". Returns an exit status.
int run_sync_job(const std::vector<std::string>& words);

}  // namespace aenv::guest
