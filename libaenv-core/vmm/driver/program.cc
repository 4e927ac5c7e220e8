#include "vmm/driver/program.h"

#include <sys/stat.h>

#include "base/codec.h"
#include "base/error.h"
#include "base/process.h"
#include "base/sha256.h"
#include "base/text.h"
#include "vmm/driver/driver.h"

namespace aenv::vmm {
namespace {

// What the cache keeps of a Program. The path is in the cache's key.
struct ProgramMemo {
  Program program;
};

void serialize(Codec& codec, ProgramMemo& memo) {
  codec.required("version", memo.program.version);
  codec.required("emulated_features", memo.program.emulated_features);
  codec.required("has_queue_size_property", memo.program.has_queue_size_property);
}

std::optional<ProgramMemo> read_memo(const Path& file) {
  const auto text = read_file_if_exists(file);
  if (!text) return std::nullopt;
  try {
    return from_json_text<ProgramMemo>(*text, file.native());
  } catch (const Error&) {
    return std::nullopt;  // a power cut may have left the file empty
  }
}

}  // namespace

Path locate_program(const Driver& driver, const store::Settings& settings, std::string_view key,
                    const char* default_name) {
  const auto setting = settings.find(key);
  const auto path = setting ? find_program(setting->value) : find_bundled_or_in_path(default_name);
  if (!path) {
    fail(ErrorCode::kFailed, "{} ({}) is not installed; {}", driver.title,
         setting ? setting->value : default_name,
         setting ? "correct " + setting->origin : driver.how_to_install());
  }
  return *path;
}

std::string ask_version(const Path& path) {
  const ProgramResult result = run_program(path, {"--version"}, Deadline::after(kProbeTimeout));
  const std::string_view line = split(result.output, '\n').front();
  const std::string_view rest = line.substr(std::min(line.find_first_of("0123456789"), line.size()));
  const std::string_view version = rest.substr(0, rest.find_first_not_of("0123456789."));
  if (result.status != 0 || version.empty())
    fail(ErrorCode::kFailed, "{} does not give its version: {}", path.native(), last_lines(result.output, 2));
  return std::string(version);
}

Program examine_program(const store::Store& store, const Driver& driver, const Path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) fail_errno("{}", path.native());
  const Digest key = sha256(fmt::format("{} {} {} {} {}.{}", driver.name, path.native(), status.st_ino,
                                        status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
  const Path memo = store.cache() / "host" / ("program-" + key.short_hex());
  if (auto known = read_memo(memo)) {
    known->program.path = path;
    return std::move(known->program);
  }
  Program program = driver.probe(path);
  make_directories(memo.parent_path());
  write_file_atomically(memo, to_json_text(ProgramMemo{program}), Durability::kCrash);
  return program;
}

}  // namespace aenv::vmm
