#pragma once

#include <linux/filter.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace aenv::vmm {

// A seccomp filter that lets through only the system calls that a VMM needs. The others fail with ENOSYS, as
// on an old kernel, which programs know how to live with.
class SyscallFilter {
 public:
  // Each of these is safe only where something else limits what the calls can reach.
  struct Options {
    bool may_connect = false;
    bool may_bind = false;
    // Otherwise the process can signal only its own threads, and only by tgkill(2).
    bool may_name_any_process = false;
  };
  explicit SyscallFilter(Options options);

  // Applies the filter to the calling process and all that it starts. Safe between fork and exec. Needs
  // no_new_privs.
  [[nodiscard]] bool install();

 private:
  // A condition holds if the low 32 bits of an argument, under a mask, have a value.
  struct Condition {
    uint32_t argument;
    uint32_t value;
    uint32_t mask = UINT32_MAX;
    bool value_is_own_pid = false;
  };
  // The first rule that matches a call decides.
  void add_rule(uint32_t call, std::initializer_list<Condition> conditions, sock_filter verdict);
  void add_file_rules();
  void add_socket_rules(const Options& options);
  void add_signal_rules(const Options& options);

  std::vector<sock_filter> program_;
  std::vector<std::size_t> own_pid_places_;  // the instructions that `install` completes
};

}  // namespace aenv::vmm
