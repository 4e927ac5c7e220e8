#include "matrix/output_folder.h"

#include <algorithm>
#include <cctype>

#include "matrix/collected_files.h"

namespace aenv::matrix {
namespace {

constexpr size_t kMaxFolderNameBytes = 100;

void make_writable_folder(const Path& path) {
  make_directories(path);
  if (::access((path / ".").c_str(), W_OK | X_OK) != 0) fail_errno("{}", path.native());
}

}  // namespace

OutputFolder OutputFolder::at(Path path) {
  make_writable_folder(path);
  return {std::move(path), std::nullopt};
}

OutputFolder OutputFolder::usual() {
  for (size_t number = 1;; ++number) {
    const Path path = number == 1 ? "aenv-results" : fmt::format("aenv-results-{}", number);
    make_writable_folder(path);
    if (auto lock = FileLock::try_acquire_existing(path, LockMode::kExclusive))
      return {path, std::move(lock)};
  }
}

Path OutputFolder::folder_of_all_runs(const Cell& cell) const {
  std::string name = std::to_string(cell.number);
  for (const Variable& variable : cell.variables) {
    if (!variable.is_in_list) name += "-" + variable.value;
  }
  name.resize(std::min(name.size(), kMaxFolderNameBytes));
  for (char& letter : name) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '-' && letter != '.') letter = '_';
  }
  return path_ / name;
}

Path OutputFolder::folder_of(const Cell& cell) const {
  const Path folder = folder_of_all_runs(cell);
  return cell.run == 0 ? folder : folder / fmt::format("run-{}", cell.run);
}

void OutputFolder::clear(const Cell& cell) const {
  const Path folder = folder_of_all_runs(cell);
  const auto is_run = [&](const std::string& name) {
    return name.starts_with("run-") && path_exists(folder / name / "output.log");
  };
  // Without a log, aenv did not make the folder.
  if (!path_exists(folder / "output.log") && std::ranges::none_of(list_directory(folder), is_run)) return;
  make_removable(folder);
  remove_tree(folder);
}

Path OutputFolder::new_log(const Cell& cell, uint32_t attempt) const {
  const Path folder = folder_of(cell);
  make_directories(folder);
  Path log = folder / "output.log";
  if (attempt > 1 && path_exists(log)) rename_path(log, folder / fmt::format("attempt-{}.log", attempt - 1));
  return log;
}

}  // namespace aenv::matrix
