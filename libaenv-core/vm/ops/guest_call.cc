#include "vm/ops/guest_call.h"

#include <future>

#include "vm/ops/lifecycle.h"

namespace aenv::vm {

std::optional<agent::Exit> call_guest(const store::Store& store, const VmId& vm,
                                      std::variant<agent::Run, agent::Attach> request, Deadline deadline,
                                      int input, const std::function<void(std::string_view)>& on_output) {
  // The guest's agent enforces the command's timeout. The host's deadline is a little later, and matters only
  // if the guest has hung.
  constexpr std::chrono::seconds kGrace{5};
  if (auto* run = std::get_if<agent::Run>(&request); run != nullptr && deadline != Deadline::never()) {
    run->timeout_ms = static_cast<uint64_t>(std::max(deadline.poll_timeout_ms(), 1));
    deadline = Deadline::after(Milliseconds(run->timeout_ms) + kGrace);
  }
  Pipe pipe = make_pipe();
  auto session = std::async(std::launch::async, [&] {
    const UniqueFd output = std::move(pipe.write_end);
    const agent::Streams streams{.input = input, .output = output.get(), .errors = output.get()};
    return agent::Session(connector_for(store, vm), request, streams).finish(deadline).exit;
  });
  // If `on_output` throws, the VM is removed. Otherwise the future's destructor would wait for a command that
  // nobody wants any more.
  ScopeExit abandon([&] {
    pipe.read_end.reset();
    remove_vms(store, {vm});
  });
  std::string buffer(64 * kKiB, '\0');
  while (const size_t count =
             read_some(pipe.read_end.get(), as_mutable_bytes(buffer), "a command's output")) {
    on_output(std::string_view(buffer).substr(0, count));
  }
  abandon.dismiss();
  return session.get();
}

}  // namespace aenv::vm
