// The node's side of service/build_messages.h. A command's build lasts as long as its connection.

#include <thread>

#include "base/socket.h"
#include "base/stoppable_sleep.h"
#include "build/plan.h"
#include "build/selection.h"
#include "http/tunnel.h"
#include "server/native/call.h"
#include "server/native/client_context.h"
#include "vm/model/owner_lock.h"
#include "vm/ops/removal.h"

namespace aenv::server::native {
namespace {

constexpr Milliseconds kPollInterval{100};

class Conversation final : public build::Observer, public Progress {
 public:
  Conversation(Node& node, int socket, Milliseconds stall_timeout)
      : node_(node), client_(socket, stall_timeout) {}

  // Builds, and tells the client how that ended. It throws nothing.
  void run() try {
    try {
      client_.tell({.result = make()});
    } catch (const std::exception& error) {
      client_.tell({.error = ErrorMessage::of(as_error(error))});
    }
  } catch (const std::exception&) {
    // The client has gone.
  }

 private:
  build::Result make() {
    auto request = client_.receive<service::BuildRequest>();
    request.options.stop = client_gone_.get_token();
    const std::jthread watcher([this](const std::stop_token& stop) { end_with_client(stop); });
    const store::Workspace workspace(node_.store);
    context_.emplace(client_, std::move(request.context_root), workspace.folder() / "context",
                     node_.disk_reserve);
    return node_.service.build(request.spec, request.options, *context_, *this, *this);
  }

  // A step that prints nothing never writes to the client, and so would not notice a disconnect. This thread
  // watches for the disconnect, and then removes the build's VMs, which ends the step.
  void end_with_client(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (!client_.has_gone(kPollInterval)) continue;
      client_gone_.request_stop();
      try {
        for (const vm::VmId& id : take_started_vms()) {
          if (vm::has_owner({node_.store, id})) vm::remove_vms(node_.store, {id});
        }
      } catch (const std::exception& error) {
        node_.log.warn(error.what());
      }
      sleep_until(Clock::now() + kPollInterval, stop);
    }
  }

  std::vector<vm::VmId> take_started_vms() {
    const std::lock_guard lock(started_mutex_);
    return std::exchange(started_, {});
  }

  void vm_started(const vm::VmId& id) override {
    const std::lock_guard lock(started_mutex_);
    started_.push_back(id);
  }

  // Tells the context which files the steps will read, so that it can ask the client for many at once.
  void planned(const build::Plan& plan) override {
    const auto announce = [&](const build::FileSource& files) {
      if (files.stage) return;
      for (const build::Item& item : build::select(context_.value(), files.selector))
        context_->announce(item.node);
    };
    for (const build::Stage& stage : plan.stages) {
      for (const build::Step& step : stage.steps) {
        with_context(step.place, [&] {
          if (const auto* copy = std::get_if<build::CopyStep>(&step.action)) announce(copy->files);
          if (const auto* run = std::get_if<build::RunStep>(&step.action)) {
            for (const build::Mount& mount : run->mounts) announce(mount.files);
          }
        });
      }
    }
  }

  void failed(const build::FailureReport& report) override {
    if (report.kept_vm) {
      // Bind the kept VM to this node. ScopeExit ignores a failure, and the cluster's reconciler then binds
      // the VM later.
      const ScopeExit tell_cluster([&] { node_.service.ownership().add({*report.kept_vm}, {}); });
    }
    client_.tell({.failed_step = report});
  }

  void step(const build::StepReport& report) override { client_.tell({.step = report}); }
  void output(std::string_view line) override { client_.tell({.output = std::string(line)}); }
  void begin(std::string_view doing, uint64_t /*total*/, Unit /*unit*/) override {
    mention({.doing = std::string(doing)});
  }
  void warn(std::string_view message) override { mention({.warning = std::string(message)}); }

  // Sends an event and ignores errors, because the methods of Progress, unlike those of Observer, must not
  // throw.
  void mention(const service::BuildEvent& event) try { client_.tell(event); } catch (const Error&) {
    // The next step finds that the client has gone.
  }

  Node& node_;
  BuildClient client_;
  std::optional<ClientContext> context_;
  std::stop_source client_gone_;
  // Guards `started_`, which the build's thread adds to while the watcher's thread empties it.
  std::mutex started_mutex_;
  std::vector<vm::VmId> started_;
};

void converse(Call& call) {
  call.expect_upgrade(service::kBuildProtocol);
  auto sockets = make_socket_pair();
  std::string early = call.upgrade(service::kBuildProtocol);
  const std::jthread builder([&] {
    const UniqueFd socket = std::move(sockets.first);
    Conversation(call.node, socket.get(), call.exchange.stall_timeout()).run();
  });
  const UniqueFd socket = std::move(sockets.second);
  http::run_tunnel(call.exchange.stream(), std::move(early), socket.get());
}

}  // namespace

Routes build_routes() { return {{"GET", "/aenv/builds", as_route<converse>, Routing::kBuilder}}; }

}  // namespace aenv::server::native
