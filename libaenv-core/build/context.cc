#include "build/context.h"

namespace aenv::build {
namespace {

IgnoreRules read_ignore_rules(const Path& folder, const Path& dockerfile, Progress& progress) {
  const auto read = [](const Path& file) { return read_file_if_exists(file, kMaxIgnoreFileBytes); };
  const Path own = dockerfile.native() + ".dockerignore";
  if (const auto bytes = dockerfile.empty() ? std::nullopt : read(own))
    return IgnoreRules::parse(*bytes, own.native());
  const Path usual = folder / ".dockerignore";
  const Path fallback = folder / ".containerignore";
  const auto bytes = read(usual);
  const auto fallback_bytes = read(fallback);
  if (!bytes) return IgnoreRules::parse(fallback_bytes.value_or(""), fallback.native());
  if (fallback_bytes && fallback_bytes != bytes)
    progress.warn(
        fmt::format("{} is not used, since there is a .dockerignore; merge the two", fallback.native()));
  return IgnoreRules::parse(*bytes, usual.native());
}

}  // namespace

std::unique_ptr<Tree> open_build_context(const Path& folder, const Path& dockerfile, const Path& state_folder,
                                         Progress& progress) {
  return open_context(folder, read_ignore_rules(folder, dockerfile, progress), state_folder);
}

}  // namespace aenv::build
