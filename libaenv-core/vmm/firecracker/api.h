#pragma once

#include <string>

#include "base/error.h"
#include "base/fd.h"
#include "base/json_fwd.h"

namespace aenv::vmm {

// A client of Firecracker's API, over one connection. It speaks only the HTTP that Firecracker does, since
// loading libcurl would slow the start of every supervisor.
class FirecrackerApi {
 public:
  explicit FirecrackerApi(UniqueFd socket) : socket_(std::move(socket)) {}

  // The Error is kVmmRefused if Firecracker refuses, and kDisconnected if it goes away.
  void call(std::string_view method, std::string_view path, const Json& body, Deadline deadline);

 private:
  struct Reply {
    bool accepted;
    std::string body;
  };
  Reply receive(Deadline deadline);
  void read_more(Deadline deadline);

  UniqueFd socket_;
  std::string unread_;
  size_t unanswered_ = 0;
};

Error firecracker_gone();

}  // namespace aenv::vmm
