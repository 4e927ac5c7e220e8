#include "build/spec.h"

#include "base/text.h"
#include "base/units.h"
#include "build/dockerfile.h"
#include "build/limits.h"

namespace aenv::build {

uint16_t parse_port(std::string_view text) { return static_cast<uint16_t>(parse_count(text, 1, UINT16_MAX)); }

Path find_spec_file(const Path& folder) {
  std::error_code error;
  if (!std::filesystem::is_directory(folder, error)) {
    if (error) throw system_error(error.value(), folder.native());
    fail(ErrorCode::kUsage, "the context {0} is not a folder; to build that file, write -f {0}",
         folder.native());
  }
  for (const char* name : {"aenv.yaml", "aenv.yml", "Dockerfile", "dockerfile", "Containerfile"}) {
    if (path_exists(folder / name)) return folder == "." ? Path(name) : folder / name;
  }
  fail(ErrorCode::kNotFound, "{} has no Dockerfile or aenv.yaml; name one with -f",
       folder == "." ? "this folder" : folder.native());
}

Spec load_spec(const vm::FindEntry& find_entry, const Path& file) {
  if (file == "-")
    return {.recipe = parse_dockerfile(read_to_end(STDIN_FILENO, "stdin", kMaxRecipeFileBytes), "stdin")};
  const std::string bytes = read_file(file, kMaxRecipeFileBytes);
  const std::string extension = to_lower(file.extension().native());
  if (extension == ".yaml" || extension == ".yml") return parse_template(find_entry, bytes, file);
  return {.recipe = parse_dockerfile(bytes, file.native()), .dockerfile = file};
}

}  // namespace aenv::build
