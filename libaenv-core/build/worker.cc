#include "build/worker.h"

#include <csignal>
#include <future>

#include "base/sha256.h"
#include "base/text.h"
#include "build/bases.h"
#include "build/network.h"
#include "build/payload.h"
#include "storage/layer/discard.h"
#include "vm/ops/guest_call.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/recipe_run.h"
#include "vm/ops/supervisor_client.h"
#include "vmm/host/drivers.h"

namespace aenv::build {
namespace {

constexpr std::chrono::minutes kJobTimeout{10};
constexpr size_t kMaxListBytes = 256 * kMiB;

vm::NewVms boot(BuildState& state, const store::Entry& image, bool with_scratch) {
  vm::VmSpec options = state.boot_options(image);
  options.network = state.spec.step_network.value_or(options.network);
  if (with_scratch) options.drives.push_back({empty_image(state), std::string(kScratchFolder)});
  vm::NewVms vms = vm::start_vms(state.store, state.settings, image, options, {}, state.progress);
  state.observer.vm_started(vms.ids().front());
  return vms;
}

void check_in_time(const std::optional<agent::Exit>& exit) {
  if (exit.value().timed_out) fail(ErrorCode::kFailed, "the build ran out of time");
}

std::string_view likely_cause(uint32_t status, const vm::VmRecord& vm) {
  if (status == 128 + SIGKILL) return ", as when the guest runs out of memory; try a larger --memory";
  const auto uplink = vm.runtime.find("network_uplink");
  const bool offline = uplink != vm.runtime.end() && uplink->second == "none";
  return offline && vm.network.mode != net::Mode::kNone
             ? "; if it needs a network, `aenv doctor` says why this host gives none"
             : "";
}

// Asks the guest for the free ranges of its root filesystem, which must be frozen.
std::vector<layer::ByteRange> ask_free_space(const store::Store& store, const vm::VmId& id) {
  std::string list;
  const auto exit = vm::call_guest(store, id, agent::Run{.argv = {"build", "free-space"}, .builtin = true},
                                   Deadline::after(kJobTimeout), -1, [&](std::string_view bytes) {
                                     if ((list += bytes).size() > kMaxListBytes)
                                       fail(ErrorCode::kFailed, "the guest's list of free space is too long");
                                   });
  check_in_time(exit);
  if (exit->status != 0) fail(ErrorCode::kFailed, "listing the guest's free space: {}", last_lines(list, 1));
  std::vector<layer::ByteRange> ranges;
  for (const std::string_view line : split(trim(list), '\n')) {
    if (line.empty()) continue;
    const auto words = split(line, ' ');
    const auto offset = parse_unsigned(words.front());
    const auto length = parse_unsigned(words.back());
    if (words.size() != 2 || !offset || !length || *length > UINT64_MAX - *offset)
      fail(ErrorCode::kFailed, "the guest's list of free space is damaged");
    ranges.push_back({*offset, *length});
  }
  return ranges;
}

}  // namespace

Worker::Worker(BuildState& state, const store::Entry& image, bool with_scratch)
    : state_(state),
      vms_(boot(state, image, with_scratch)),
      id_(vms_.ids().front()),
      layers_(image.record.disk.size()) {}

bool Worker::is_online() const { return vm::load_vm(state_.store, id_).online; }

std::string Worker::run(const guest::StepRequest& request) {
  state_.progress.begin("running", 0, Progress::Unit::kItems);
  const UniqueFd input = make_memory_file("step", as_bytes(agent::encode(request)));
  const auto exit = vm::call_guest(
      state_.store, id_, agent::Run{.argv = {"build", "run"}, .has_stdin = true, .builtin = true},
      state_.options.deadline, input.get(), [&](std::string_view bytes) { state_.output.add(bytes); });
  state_.output.flush();
  std::string denials = vm::describe_denials(state_.store, id_);
  try {
    check_in_time(exit);
    if (exit->status == 0) return denials;
    fail(ErrorCode::kFailed, "exit status {}{}", exit->status,
         likely_cause(exit->status, vm::load_vm(state_.store, id_)));
  } catch (const Error& error) {
    throw with_denials(error, denials);
  }
}

// Each archive to unpack gets a job of its own. Each run of ordinary items between archives shares one job.
void Worker::place(guest::PlaceRequest request, std::span<const Item> items, const ModeChange& chmod) {
  while (!items.empty()) {
    const auto archive =
        std::ranges::find_if(items, [](const Item& item) { return item.unpack && is_tar_archive(item); });
    if (const std::span plain(items.begin(), archive); !plain.empty()) {
      run_place_job(request, [&](int input) { write_archive(plain, chmod, input, state_.progress); });
    }
    if (archive == items.end()) return;
    guest::PlaceRequest unpacking = request;
    unpacking.action = guest::PlaceRequest::Action::kUnpack;
    with_context(archive->node.path, [&] {
      run_place_job(unpacking, [&](int input) { write_decompressed(*archive, input, state_.progress); });
    });
    request.is_folder = true;
    items = {archive + 1, items.end()};
  }
}

void Worker::make_folder(const guest::PlaceRequest& request) {
  run_place_job(request, [](int /*input*/) {});
}

void Worker::run_place_job(const guest::PlaceRequest& request, const std::function<void(int)>& write_input) {
  Pipe pipe = make_pipe();
  auto receiving = std::async(std::launch::async, [&] {
    const UniqueFd input = std::move(pipe.read_end);
    const agent::Run run{
        .argv = {"build", "place", agent::encode(request)}, .has_stdin = true, .builtin = true};
    std::string messages;
    const auto exit = agent::Session(vm::connector_for(state_.store, id_), run,
                                     {.input = input.get(), .kept_errors = &messages})
                          .finish(state_.options.deadline)
                          .exit;
    check_in_time(exit);
    if (exit->status == 0) return;
    const bool is_damaged = std::cmp_equal(exit->status, exit_status_of(ErrorCode::kDamaged));
    fail(is_damaged ? ErrorCode::kDamaged : ErrorCode::kFailed, "{}",
         messages.empty() ? fmt::format("exit status {}", exit->status) : last_lines(messages, 1));
  });
  try {
    const UniqueFd output = std::move(pipe.write_end);
    write_input(output.get());
  } catch (const Error& error) {
    // If the guest stopped reading, its own error says why, so throw that.
    if (error.error_number() == EPIPE) receiving.get();
    throw;
  }
  receiving.get();
}

void Worker::run_job(const std::string& job) {
  agent::run_quietly(vm::connector_for(state_.store, id_), {.argv = {"build", job}, .builtin = true},
                     Deadline::after(kJobTimeout));
}

Digest Worker::seal(const std::string& title) {
  if (std::exchange(lost_a_layer_, true)) fail(ErrorCode::kFailed, "its layer was dropped");
  state_.progress.begin("storing", 0, Progress::Unit::kBytes);
  run_job("freeze");
  const auto outcome = vm::ask_or_lock(state_.store, id_, vm::CutDisks{title}, LockMode::kShared);
  if (outcome.held) fail(ErrorCode::kFailed, "VM {} was paused", id_.text());
  const vm::Checkpoint& cut = outcome.reply;
  // If the VMM drops discards, the layer still holds the files that the step deleted.
  std::vector<layer::ByteRange> unused;
  if (vmm::traits_of(cut.machine).drops_discards) unused = ask_free_space(state_.store, id_);
  run_job("thaw");
  const vm::Chain& chain = cut.disks[0].layers;
  // Freezing writes the superblock, so the cut always adds one layer. Any further layer means that someone
  // else captured the VM during the step.
  if (chain.size() != ++layers_)
    fail(ErrorCode::kRetry, "VM {} was snapshotted or forked during the step", id_.text());

  Path file = vm::VmFolder(state_.store, id_).layers().path_of(chain.back());
  const Path trimmed = state_.workspace.folder() / chain.back().file;
  const ScopeExit tidy([&] { ::unlink(trimmed.c_str()); });
  if (!unused.empty()) {
    layer::copy_discarding(layer::Layer::open(file), std::move(unused),
                           open_file(trimmed, O_WRONLY | O_CREAT | O_EXCL).get(), "a step's layer");
    file = trimmed;
  }
  // Search for all of the build's secrets, not only those that this step mounted. An earlier step may have
  // left a secret in a cache mount, or the context may contain a secret's file.
  for (const auto& [id, secret] : state_.options.secrets) {
    if (secret.may_be_stored || !holds_secret(file, secret)) continue;
    fail(ErrorCode::kFailed,
         "it wrote the secret '{}' to the disk; if that is meant, add ',store' to its --secret", id);
  }
  const store::NewLayer layer{file, sha256_file(file, state_.progress)};
  state_.workspace.publish_layers({&layer, 1});
  lost_a_layer_ = false;
  return layer.digest;
}

}  // namespace aenv::build
