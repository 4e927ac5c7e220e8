// A command's build, which lasts as long as its connection.

#include <thread>

#include "service/admission.h"
#include "service/command_build.h"
#include "server/native/request.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/units.h"
#include "build/outline.h"
#include "client/relay.h"
#include "http/tunnel.h"
#include "vm/ops/removal.h"
#include "vm/model/owner_lock.h"
#include "storage/store/versions.h"

namespace aenv::server {
namespace {

constexpr Milliseconds kPollInterval{100};

class Conversation final : public build::Observer, public Progress {
 public:
  Conversation(Node& node, int socket, Milliseconds patience) : node_(node), client_(socket, patience) {}

  // Tells the client how it ended. It throws nothing.
  void run() try {
    try {
      const build::Result result = node_.metrics.stage("build", [&] { return make(); });
      client_.tell({{"result", result.id}, {"image", result.image}, {"name_moved", result.name_moved}});
    } catch (const build::StepFailure& failure) {
      if (failure.kept_vm()) {
        // If this fails, reconciliation sees to it.
        const ScopeExit tell_cluster([&] { enrol(node_, {*failure.kept_vm()}); });
      }
      client_.tell(client::encode_failure(failure));
    } catch (const std::exception& failure) {
      client_.tell(client::encode_failure(failure));
    }
  } catch (const std::exception&) {
    // It has gone.
  }

 private:
  build::Result make() {
    const Json message = client_.receive();
    const auto find = [&](const store::RecordId& id) { return node_.catalog->load(id); };
    client::BuildOrder order = decoding("the order", [&] { return client::decode_order(message, find); });
    const std::string& name = order.spec.name;
    if (!name.empty()) store::check_versioned_name(name);
    const auto [turn, slot] = take_turn(name, order.options.deadline);
    slot.check_room(order.spec.machine.shape);
    const std::string label = name.empty() ? "unnamed-" + random_hex(12) : name;
    order.options.stop_downloads = client_gone_.get_token();
    const std::jthread watcher(
        [&, began = timestamp_now()](const std::stop_token& stop) { end_with_client(stop, label, began); });
    const store::Workspace workspace(node_.store);
    ClientContext context(client_, client::decode_node(message.at("context"), ""),
                          workspace.folder() / "context", node_.disk_reserve);
    return build_for_client(node_, std::move(order), label, context, *this, *this);
  }

  // Among builds of one name, as aenv-build on the node does, and then among all.
  std::pair<std::optional<FileLock>, BuildSlot> take_turn(const std::string& name, Deadline deadline) {
    const Path file = build::turn_file(node_.store, name);
    for (bool told = false;; told = true) {
      auto lock = name.empty() ? std::nullopt : FileLock::try_acquire(file, LockMode::kExclusive);
      const bool is_first = lock || name.empty();
      if (auto slot = is_first ? BuildSlot::try_take(node_) : std::nullopt)
        return {std::move(lock), std::move(*slot)};
      if (deadline.passed()) {
        fail(ErrorKind::kRetry, "another build{} is still running", is_first ? "" : " of '" + name + "'");
      }
      if (!told) begin("waiting for another build", 0, Unit::kItems);
      lock.reset();
      if (client_.has_gone(kPollInterval)) fail(ErrorKind::kFailed, "the client has gone");
    }
  }

  // A silent step would not notice by itself.
  void end_with_client(const std::stop_token& stop, const std::string& label, const std::string& began) {
    while (!stop.stop_requested()) {
      if (!client_.has_gone(kPollInterval)) continue;
      client_gone_.request_stop();
      try {
        for (const vm::VmRecord& vm : vm::list_vms(node_.store)) {
          const auto mark = vm.labels.find("aenv-build");
          if (mark != vm.labels.end() && mark->second == label && vm.created >= began &&
              vm::has_owner({node_.store, vm.id}))
            vm::remove_vms(node_.store, {vm.id});
        }
      } catch (const std::exception& error) {
        node_.log.warn(error.what());
      }
      std::this_thread::sleep_for(kPollInterval);
    }
  }

  void step(const build::StepReport& report) override {
    client_.tell({{"step", client::encode_step(report)}});
  }
  void output(std::string_view line) override { client_.tell({{"output", encode_bytes(line)}}); }
  void begin(std::string_view doing, uint64_t /*total*/, Unit /*unit*/) override { mention("doing", doing); }
  void warn(std::string_view message) override { mention("warning", message); }

  // Unlike an observer, progress must not throw.
  void mention(const char* key, std::string_view text) try {
    client_.tell({{key, encode_bytes(text)}});
  } catch (const Error&) {
    // The next step finds that the client has gone.
  }

  Node& node_;
  BuildClient client_;
  std::stop_source client_gone_;
};

Json converse(Call& call) {
  call.expect_upgrade(client::kBuildProtocol);
  auto sockets = make_socket_pair();
  std::string early = call.upgrade(client::kBuildProtocol);
  const std::jthread builder([&] {
    const UniqueFd socket = std::move(sockets.first);
    Conversation(call.node, socket.get(), call.exchange.patience()).run();
  });
  const UniqueFd socket = std::move(sockets.second);
  client::run_tunnel(call.exchange.stream(), std::move(early), socket.get());
  return {};
}

}  // namespace

Routes command_build_routes() { return {{"GET", "/aenv/builds", as_route<converse>}}; }

}  // namespace aenv::server
