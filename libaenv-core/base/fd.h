#pragma once

#include <poll.h>
#include <unistd.h>

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/bytes.h"
#include "base/deadline.h"

namespace aenv {

// Sole owner of a file descriptor. Errors of close(2) are ignored, so a writer must sync the file first.
class UniqueFd {
 public:
  UniqueFd() noexcept = default;
  explicit UniqueFd(int fd) noexcept : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~UniqueFd() { reset(); }

  [[nodiscard]] int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }
  [[nodiscard]] int release() noexcept { return std::exchange(fd_, -1); }
  void reset(int fd = -1) noexcept {
    if (fd_ >= 0) ::close(fd_);
    fd_ = fd;
  }

 private:
  int fd_ = -1;
};

// Takes ownership of the descriptor `result`. If it is negative, throws the Error for errno, whose message
// begins with `doing`.
UniqueFd checked_fd(int result, std::string_view doing);

struct Pipe {
  UniqueFd read_end;
  UniqueFd write_end;
};
Pipe make_pipe();

// An anonymous file in memory that holds `content`, positioned at its start.
UniqueFd make_memory_file(const char* label, ByteView content = {});

void set_nonblocking(int fd);

// Returns "/proc/self/fd/N".
std::string fd_path(int fd);

// Calls poll(2), and retries after signals. Returns false if the deadline passed first.
bool poll_until(std::span<pollfd> fds, Deadline deadline);
bool wait_readable(int fd, Deadline deadline);

// The functions below retry after signals and short transfers, and wait if a non-blocking descriptor is not
// ready. `what` names the other end in errors.

// Returns 0 only at end of file. A passed deadline is kRetry.
size_t read_some(int fd, MutableBytes buffer, std::string_view what, Deadline deadline = Deadline::never());
// Fills the buffer, unless the file ends first. Returns the count.
size_t read_up_to(int fd, MutableBytes buffer, std::string_view what, Deadline deadline = Deadline::never());
// Reads to end of file. More than `limit_bytes` is kDamaged.
std::string read_to_end(int fd, std::string_view what, uint64_t limit_bytes);
void write_all(int fd, ByteView bytes, std::string_view what);
// A file that ends early is kDamaged.
void pread_exact(int fd, MutableBytes buffer, uint64_t offset_bytes, std::string_view what);
void pwrite_all(int fd, ByteView bytes, uint64_t offset_bytes, std::string_view what);

}  // namespace aenv
