#pragma once

#include <cerrno>

#include "guest/protocol/messages.h"

// What aenv-api asks of the agent, as the builtin "files JOB REQUEST". A job runs as root, so it can reach
// any file, and makes the request's user the owner of what it creates. It answers with FileInfo records on
// stdout.
//
//   stat, make-folder, move, change   one record, of the result
//   remove                            none
//   list                              one for each entry
//   read                              one, and then as many bytes as that says
//   write                             takes the content on stdin, then gives one
//   watch                             one when it has begun, then one for each event
//   usage                             a Usage instead
//
// A failure is a last record with `error` set.
namespace aenv::guest {

struct FileRequest {
  std::string path;  // relative to the user's home, unless it is absolute
  std::string destination;
  std::string user;
  std::string root;  // if given, the paths are within this folder and cannot leave it
  uint32_t depth = 1;
  bool recursive = false;
  bool make_parents = false;
  bool idempotent = false;  // what is to be made may exist already, and what is to be removed need not
  std::vector<std::string> attributes;  // "KEY=VALUE"; they replace those of a file that is written
  // Each of these three is a decimal number, or empty if it is not to be set.
  std::string uid;
  std::string gid;
  std::string permissions;

  void visit(auto&& field) {
    field(1, path), field(2, destination), field(3, user), field(4, root), field(5, depth),
        field(6, recursive);
    field(7, make_parents), field(8, idempotent), field(9, attributes), field(10, uid), field(11, gid);
    field(12, permissions);
  }
};

enum class FileEvent : uint64_t { kNone = 0, kCreate = 1, kWrite = 2, kRemove = 3, kRename = 4, kChange = 5 };

// The protocol reports a job's failure only as an errno, and no errno means "the image has no such user".
// EUSERS is used for that, since no call on a file returns EUSERS. The agents in existing snapshots send it
// too.
constexpr int kNoSuchUserErrno = EUSERS;

struct FileInfo {
  std::string error;
  uint32_t error_number = 0;  // an errno, or kNoSuchUserErrno
  FileEvent event = FileEvent::kNone;
  std::string event_name;  // the file's path, relative to the watched folder
  std::string path;
  uint32_t mode = 0;  // includes the file type; 0 if the file has gone
  uint64_t size_bytes = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  std::string owner;
  std::string group;
  int64_t modified_us = 0;
  int64_t accessed_us = 0;
  int64_t changed_us = 0;
  std::string link_target;
  std::vector<std::string> attributes;

  void visit(auto&& field) {
    field(1, error), field(2, error_number), field(3, event), field(4, event_name), field(5, path),
        field(6, mode);
    field(7, size_bytes), field(8, uid), field(9, gid), field(10, owner), field(11, group),
        field(12, modified_us);
    field(13, accessed_us), field(14, changed_us), field(15, link_target), field(16, attributes);
  }
};

struct Usage {
  uint32_t cpus = 0;
  uint32_t busy_permille = 0;  // of all CPUs, over a fifth of a second
  uint64_t memory_bytes = 0;
  uint64_t memory_used_bytes = 0;
  uint64_t memory_cache_bytes = 0;
  uint64_t disk_bytes = 0;
  uint64_t disk_used_bytes = 0;

  void visit(auto&& field) {
    field(1, cpus), field(2, busy_permille), field(3, memory_bytes), field(4, memory_used_bytes);
    field(5, memory_cache_bytes), field(6, disk_bytes), field(7, disk_used_bytes);
  }
};

// Escapes an encoded record to make it one line, so that a reader that has missed some output can find the
// start of the next record. The result includes the newline.
std::string to_record_line(std::string_view encoded);

// `words` begin with "files". Returns the exit status.
int run_file_job(const std::vector<std::string>& words);

}  // namespace aenv::guest
