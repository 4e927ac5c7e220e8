#include "matrix/harvest.h"

#include <set>

#include "matrix/collected_files.h"
#include "matrix/guest_reader.h"

namespace aenv::matrix {
namespace {

// aenv-fork(1) states these limits.
constexpr uint64_t kMaxImportedFileBytes = 256 * kMiB;
constexpr uint64_t kMaxImportedBytesPerCell = 256 * kMiB;

class Harvest {
 public:
  Harvest(Clone& clone, const Path& working_dir, const std::stop_token& stop, const char* verb,
          CellResult& result)
      : clone_(clone), working_dir_(Path("/") / working_dir), stop_(stop), verb_(verb), result_(result) {}

  [[nodiscard]] Path base_of(const PathPattern& pattern) const { return working_dir_ / pattern.base(); }

  void note(std::string_view what, std::string_view why) {
    result_.notes.push_back(fmt::format("{} was not {}: {}", what, verb_, why));
  }

  // Returns whether the guest did its part.
  bool use_guest(std::string_view what, const std::function<void(Progress&)>& work) {
    const auto why_not = with_context(what, [&] { return clone_.use(work, stop_); });
    if (why_not) note(what, *why_not);
    return !why_not;
  }

  std::vector<Path> find(const PathPattern& pattern, bool only_files) {
    std::vector<Path> matches;
    const bool has_listed = use_guest(pattern.text(), [&](Progress& progress) {
      matches = GuestReader(clone_.guest().connector, progress).find(base_of(pattern), pattern, only_files);
    });
    if (has_listed && matches.empty()) note(pattern.text(), "nothing in the guest matches it");
    return matches;
  }

  // Returns the absolute paths of the reports that a pattern stands for. A folder stands for its XML files.
  std::vector<Path> find_reports(const PathPattern& pattern) {
    const Path base = base_of(pattern);
    bool is_folder = false;
    if (!pattern.has_wildcards()) {
      const bool exists = use_guest(pattern.text(), [&](Progress& progress) {
        is_folder = GuestReader(clone_.guest().connector, progress).is_folder(base);
      });
      if (!is_folder) return exists ? std::vector{base} : std::vector<Path>();
    }
    std::vector<Path> paths = find(is_folder ? PathPattern(pattern.base() / "**/*.xml") : pattern, true);
    for (Path& path : paths) path = base / path;
    return paths;
  }

 private:
  Clone& clone_;
  const Path working_dir_;
  const std::stop_token& stop_;
  const char* verb_;
  CellResult& result_;
};

}  // namespace

void collect_files(Clone& clone, const Job& job, const Path& working_dir, const Path& final_folder,
                   const std::stop_token& stop, CellResult& result) {
  Harvest harvest(clone, working_dir, stop, "collected", result);
  // Even if this process is killed, no unmasked file may be among the results, which a CI service publishes.
  std::optional<StagingFolder> staging;
  if (!job.mask.empty() && !job.collect.empty()) staging.emplace();
  const Path folder = staging ? staging->files() : final_folder;
  const auto copy = [&](const std::string& what, const Path& source, const Path& relative) {
    if (!make_room(folder, relative))
      return harvest.note(what, fmt::format("another file has taken the name files/{}", relative.native()));
    const vm::Place destination{.path = (folder / relative).parent_path(),
                                .name_in_folder = relative.filename()};
    harvest.use_guest(what, [&](Progress& progress) {
      vm::copy_tree({clone.guest(), source}, destination, {}, progress, job.disk_reserve);
    });
  };
  for (const PathPattern& pattern : job.collect) {
    const Path base = harvest.base_of(pattern);
    if (!pattern.has_wildcards()) {
      copy(pattern.text(), base, collected_name(pattern.text()));
      continue;
    }
    for (const Path& match : harvest.find(pattern, false)) copy(pattern.base() / match, base / match, match);
  }
  if (!staging) return;
  mask_tree(folder, job.mask, job.disk_reserve, stop);
  staging->move_files_to(final_folder);
}

void import_test_cases(Clone& clone, const Job& job, const Path& working_dir, const std::stop_token& stop,
                       CellResult& result) {
  Harvest harvest(clone, working_dir, stop, "read", result);
  uint64_t budget_bytes = kMaxImportedBytesPerCell;
  std::set<Path> seen;
  for (const PathPattern& pattern : job.junit_from) {
    for (const Path& path : harvest.find_reports(pattern)) {
      if (!seen.insert(path.lexically_normal()).second) continue;
      harvest.use_guest(path.native(), [&](Progress& progress) {
        const std::string bytes =
            GuestReader(clone.guest().connector, progress).read_file(path, kMaxImportedFileBytes);
        std::ranges::move(import_junit(bytes, job.mask, budget_bytes), std::back_inserter(result.suites));
      });
    }
  }
}

}  // namespace aenv::matrix
