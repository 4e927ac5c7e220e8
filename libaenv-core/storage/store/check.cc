#include "storage/store/check.h"

#include <algorithm>
#include <mutex>

#include "base/damage.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/text.h"
#include "storage/cache/stub.h"
#include "storage/store/debris.h"
#include "storage/store/mentions.h"
#include "storage/store/verification.h"
#include "storage/store/volume.h"
#include "storage/store/workspace.h"

namespace aenv::store {
namespace {

// Runs `work`, and returns the message of any damage that it finds. A file that has been removed does not
// count as damage.
template <typename Work>
std::optional<std::string> damage_in(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (is_damage(error)) return error.what();
    if (error.code() != ErrorCode::kNotFound) throw;
  }
  return std::nullopt;
}

std::optional<cache::Stub> read_stub_of(const UniqueFd& file, const Digest& layer) {
  auto stub = cache::read_stub(file.get(), "is remote, and its stub is damaged");
  if (stub && stub->layer != layer) fail(ErrorCode::kDamaged, "has the stub of another layer");
  return stub;
}

class Checker {
 public:
  Checker(const Store& store, const CheckOptions& options) : store_(store), options_(options) {}

  CheckResult run(Progress& progress) {
    if (options_.repair) remove_abandoned_workspaces(store_);
    {
      // The lock keeps gc from removing anything meanwhile, so a file that is missing is really lost.
      const FileLock lock = store_.lock_collection(LockMode::kShared);
      inventory_ = Inventory::take(store_, &unreadable_);
      check_names();
      progress.begin("checking records", inventory_.holders.size(), Progress::Unit::kItems);
      for (const Inventory::Holder& holder : inventory_.holders) {
        if (holder.is_record()) check_record(holder);
        if (holder.kind == Inventory::Holder::Kind::kVolume) check_volume(percent_decode(holder.id));
        if (holder.kind == Inventory::Holder::Kind::kVm) check_vm(holder);
        progress.advance(1);
      }
    }
    result_.layers = inventory_.layers.size();
    if (options_.read_layers) read_layers(progress);

    const FileLock lock = store_.lock_collection(options_.repair ? LockMode::kExclusive : LockMode::kShared);
    if (options_.repair || !bad_layers_.empty()) inventory_ = Inventory::take(store_, &unreadable_);
    report_layers();
    result_.debris = find_debris(store_, inventory_);
    report_unreadable();
    if (options_.repair) repair();
    return std::move(result_);
  }

 private:
  [[nodiscard]] std::string describe(const Inventory::Holder& holder) const {
    if (holder.kind == Inventory::Holder::Kind::kVolume) return "volume " + percent_decode(holder.id);
    const std::string text = fmt::format("{} {}", holder.kind_name(), holder.id.substr(0, 12));
    const auto names = holder.is_record() ? names_.find(holder.record_id()) : names_.end();
    return names == names_.end() ? text : fmt::format("{} ({})", text, join(names->second, ", "));
  }

  void check_names() {
    for (const std::string& file_name : list_directory(store_.names())) {
      const Path path = store_.names() / file_name;
      const std::string name = percent_decode(file_name);
      std::optional<RecordId> id;
      if (damage_in([&] { id = find_name(store_, name); })) {
        add_damaged(path, fmt::format("the name '{}' does not hold an ID", name), {},
                    [this, name] { find_name(store_, name); });
      } else if (id && !find_record_file(store_, *id)) {
        result_.problems.push_back(
            {path, fmt::format("the name '{}' means {}, which is missing", name, id->short_hex())});
      } else if (id) {
        names_[*id].push_back(name);
      }
    }
  }

  void check_record(const Inventory::Holder& holder) {
    ++result_.records;
    const RecordId id = holder.record_id();
    const Path path =
        (holder.kind == Inventory::Holder::Kind::kImage ? store_.images() : store_.snapshots()) /
        record_file_name(id);
    const auto read = [path, id] { return decode_record_with_id(read_file(path), id); };
    Record record;
    if (const auto damage = damage_in([&] { record = read(); }))
      return add_damaged(path, fmt::format("{} {}: {}", holder.kind_name(), id.short_hex(), *damage),
                         {describe(holder)}, read);
    for (const LayerRef& layer : record.all_layers()) check_presence(layer);
  }

  // A volume's damaged record is never moved to damaged/, because nothing else says which layers the volume
  // has.
  void check_volume(const std::string& name) {
    std::optional<Volume> volume;
    if (const auto damage = damage_in([&] { volume = find_volume(store_, name); }))
      result_.problems.push_back({volume_folder(store_, name) / kVolumeFile, *damage, {"volume " + name}});
    for (const LayerRef& layer : volume ? volume->layers : LayerList()) check_presence(layer);
  }

  void check_vm(const Inventory::Holder& holder) {
    const Path path = store_.vms() / holder.id / "vm.json";
    LayerList layers;
    const auto read = [&] {
      if (options_.layers_of_vm) layers = options_.layers_of_vm(holder.id);
    };
    if (const auto damage = damage_in(read)) result_.problems.push_back({path, *damage, {describe(holder)}});
    for (const LayerRef& layer : layers) check_presence(layer);
  }

  void check_presence(const LayerRef& layer) {
    if (!present_.insert(layer.digest).second) return;
    const auto damage = damage_in([&] {
      const UniqueFd file = open_if_exists(store_.layer_path(layer.digest), O_RDONLY);
      if (!file) fail(ErrorCode::kDamaged, "is missing");
      const auto stub = read_stub_of(file, layer.digest);
      const uint64_t size = stub ? stub->layer_size_bytes : size_of(file.get(), "its file");
      if (size != layer.size_bytes)
        fail(ErrorCode::kDamaged, "has {} bytes instead of {}", size, layer.size_bytes);
    });
    if (damage) bad_layers_[layer.digest] = *damage;
  }

  // For a remote layer only the stub is checked, because the block cache checks and repairs itself.
  void check_content(const Digest& digest, Progress& progress) const {
    const Path path = store_.layer_path(digest);
    const auto file = FileIdentity::of(path);
    if (read_stub_of(open_file(path, O_RDONLY), digest)) return;
    if (sha256_file(path, progress) != digest) fail(ErrorCode::kDamaged, "does not match its digest");
    if (file) note_verified(store_, digest, *file);
  }

  void read_layers(Progress& progress) {
    uint64_t total_bytes = 0;
    for (const Inventory::Layer& layer : inventory_.layers) total_bytes += layer.bytes;
    progress.begin("reading layers", total_bytes, Progress::Unit::kBytes);
    std::mutex mutex;  // keeps the threads from adding to `bad_layers_` at once
    const size_t threads = std::min(count_cpus(), 8U);
    for_each_in_parallel(inventory_.layers.size(), threads, [&](size_t i, const std::stop_token&) {
      const Digest& digest = inventory_.layers[i].digest;
      const auto damage = damage_in([&] { check_content(digest, progress); });
      if (damage) mark_suspect(store_.layer_path(digest));
      const std::lock_guard lock(mutex);
      if (damage) bad_layers_.emplace(digest, *damage);
    });
  }

  // Returns the layers that a holder needs, and the layers that only its caches need. This reads the files
  // again, because the inventory leaves out layers that are missing.
  [[nodiscard]] std::pair<std::vector<Digest>, std::vector<Digest>> needs_of(
      const Inventory::Holder& holder) {
    if (holder.kind == Inventory::Holder::Kind::kVm)
      return {mentions_in(store_.vms() / holder.id / "vm.json", &unreadable_), {}};
    if (holder.kind == Inventory::Holder::Kind::kVolume)
      return {mentions_in(volumes_folder(store_) / holder.id / kVolumeFile, &unreadable_), {}};
    const auto file = holder.is_record() ? find_record_file(store_, holder.record_id()) : std::nullopt;
    if (!file) return {};
    return {mentions_in(*file, &unreadable_),
            mentions_in_folder(store_.derived_from(holder.record_id()), &unreadable_)};
  }

  void report_layers() {
    if (bad_layers_.empty()) return;
    std::map<Digest, std::set<std::string>> affected;
    for (const Inventory::Holder& holder : inventory_.holders) {
      const auto [needed, cached] = needs_of(holder);
      for (const Digest& digest : needed) {
        if (bad_layers_.contains(digest)) affected[digest].insert(describe(holder));
      }
      if (std::ranges::any_of(cached, [&](const Digest& digest) { return bad_layers_.contains(digest); })) {
        damaged_caches_.push_back(store_.derived_from(holder.record_id()));
      }
    }
    for (const auto& [digest, fault] : bad_layers_) {
      const std::set<std::string>& affects = affected[digest];
      add_damaged(store_.layer_path(digest), fmt::format("layer {} {}", digest.to_string(), fault),
                  {affects.begin(), affects.end()},
                  [this, layer = digest] { check_content(layer, no_progress()); });
    }
  }

  // Whether a file was derived from a record, as a cached boot is, and so can be made again.
  [[nodiscard]] bool is_derived(const Path& path) const {
    return path.parent_path().parent_path() == store_.derived();
  }

  // Reports the files that gave I/O errors. While any such file exists, gc cannot tell which layers are
  // needed.
  void report_unreadable() {
    for (const auto& [path, message] : unreadable_) {
      if (is_derived(path)) {
        add_damaged(path, message, {}, [file = path] { read_file(file); });
      } else if (std::ranges::count(result_.problems, path, &Problem::path) == 0) {
        result_.problems.push_back(
            {path, message + "; no layer is collected until it can be read or is deleted"});
      }
    }
  }

  // Reports a damaged file that `repair` may move aside. `check` must throw for as long as the file is
  // damaged.
  void add_damaged(const Path& path, std::string message, std::vector<std::string> affects,
                   std::function<void()> check) {
    movable_.emplace_back(result_.problems.size(), std::move(check));
    result_.problems.push_back({path, std::move(message), std::move(affects)});
  }

  void repair() {
    for (const Path& path : result_.debris) remove_tree(path);
    for (const Path& path : find_stale_notes(store_)) remove_tree(path);
    for (const Path& path : damaged_caches_) remove_tree(path);
    for (const auto& [position, check] : movable_) {
      Problem& problem = result_.problems[position];
      // The file may have been repaired meanwhile, or be sound and only listed with the wrong size.
      if (!damage_in(check)) continue;
      if (unreadable_.contains(problem.path)) {
        // An unreadable file is not moved to damaged/. There it would still stop gc from removing any layer,
        // and `aenv-store rm` could no longer remove it.
        problem.solved = is_derived(problem.path);
        if (problem.solved) remove_tree(problem.path);
        problem.action =
            problem.solved ? "deleted" : "left in place; `aenv-store rm` it before you make it again";
        continue;
      }
      make_directories(store_.damaged(), 0700);
      Path destination = store_.damaged() / problem.path.filename();
      if (path_exists(destination))
        destination = store_.damaged() / (random_hex(8) + "-" + problem.path.filename().native());
      rename_path(problem.path, destination);
      problem.action = "moved to " + destination.native();
      problem.solved = problem.affects.empty();
    }
  }

  const Store& store_;
  const CheckOptions& options_;
  Inventory inventory_;
  Unreadable unreadable_;
  NamesByRecord names_;
  std::set<Digest> present_;  // the layers whose presence has been checked
  std::map<Digest, std::string> bad_layers_;
  std::vector<Path> damaged_caches_;
  // For each damaged file that `repair` may move aside, its position in `result_.problems` and its check.
  std::vector<std::pair<size_t, std::function<void()>>> movable_;
  CheckResult result_;
};

}  // namespace

CheckResult check(const Store& store, const CheckOptions& options, Progress& progress) {
  return Checker(store, options).run(progress);
}

}  // namespace aenv::store
