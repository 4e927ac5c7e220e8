#include "matrix/junit.h"

#include "base/text.h"
#include "base/units.h"
#include "base/xml_text.h"

namespace aenv::matrix {
namespace {

// A report has only the end of each log, because programs that read JUnit files limit their size.
constexpr uint64_t kFailedLogBytes = 256 * kKiB;
constexpr uint64_t kPassedLogBytes = 16 * kKiB;

std::string attribute(std::string_view name, std::string_view value) {
  return fmt::format(" {}=\"{}\"", name, escape_xml_attribute(printable(value)));
}

std::string test_case(const CellResult& result, std::string_view suite) {
  std::string xml =
      fmt::format("    <testcase{}{} time=\"{:.3f}\">\n      <properties>\n",
                  attribute("name", result.cell.title()), attribute("classname", suite), result.seconds);
  for (const Variable& variable : result.cell.variables) {
    xml += fmt::format("        <property{}{}/>\n", attribute("name", variable.name),
                       attribute("value", variable.value));
  }
  xml += "      </properties>\n";

  const bool failed = is_failure(result.verdict);
  const std::string log =
      escape_xml_attribute(join(log_tail(result.log, failed ? kFailedLogBytes : kPassedLogBytes), "\n"));
  const std::string message = attribute("message", result.reason);
  // A failed cell's log goes inside <failure> or <error>, because most viewers do not show <system-out>.
  if (failed) {
    xml += fmt::format("      <{0}{1}>{2}</{0}>\n", result.verdict == Verdict::kFailed ? "failure" : "error",
                       message, log);
  }
  if (result.verdict == Verdict::kSkipped) xml += fmt::format("      <skipped{}/>\n", message);
  if (!failed && !log.empty()) xml += fmt::format("      <system-out>{}</system-out>\n", log);
  std::string notes;
  for (const std::string& note : result.notes) notes += escape_xml_attribute(printable(note)) + "\n";
  if (!notes.empty()) xml += fmt::format("      <system-err>{}</system-err>\n", notes);
  return xml + "    </testcase>\n";
}

bool names_descriptor(const Path& link) {
  const Path folder = std::filesystem::canonical(std::filesystem::absolute(link).parent_path());
  if (folder.native().starts_with("/proc/")) return true;
  const Path target = folder / std::filesystem::read_symlink(link);
  return std::filesystem::is_symlink(target) && names_descriptor(target);
}

}  // namespace

JunitReport::JunitReport(Path path, std::string suite, std::span<const Cell> cells)
    : path_(std::move(path)), suite_(std::move(suite)), began_(timestamp_now().substr(0, 19)) {
  std::error_code ignored;
  // A link to an earlier report is followed. A link such as /dev/stdout names a descriptor, and so is a
  // stream even if that descriptor is a file.
  if (std::filesystem::is_symlink(path_, ignored) && std::filesystem::is_regular_file(path_, ignored) &&
      !names_descriptor(path_))
    path_ = std::filesystem::canonical(path_);
  const auto type = std::filesystem::symlink_status(path_, ignored).type();
  if (std::filesystem::is_directory(path_, ignored) || !path_.has_filename()) {
    fail(ErrorCode::kUsage, "{} is a folder; name the report's file", path_.native());
  }
  is_stream_ = type != std::filesystem::file_type::regular && type != std::filesystem::file_type::not_found;
  if (is_stream_) return;
  if (path_.has_parent_path()) make_directories(path_.parent_path());
  std::vector<CellResult> unfinished;
  for (const Cell& cell : cells) unfinished.push_back({cell, Verdict::kUnfinished, "the run did not finish"});
  write(unfinished);
}

void JunitReport::write(std::span<const CellResult> results) const {
  std::optional<AtomicFile> file;
  const UniqueFd stream = is_stream_ ? open_file(path_, O_WRONLY | O_CREAT | O_TRUNC) : UniqueFd();
  if (!is_stream_) file.emplace(path_);
  const auto put = [&](const std::string& xml) {
    write_all(file ? file->fd() : stream.get(), as_bytes(xml), path_.native());
  };
  Tally tally;
  for (const CellResult& result : results) tally.add(result.verdict);
  const std::string totals =
      fmt::format(R"({} tests="{}" failures="{}" errors="{}" time="{:.3f}")", attribute("name", suite_),
                  tally.total(), tally.failed, tally.errors, milliseconds_since(began_at_) / 1000);
  put(
      fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites{0}>\n"
                  "  <testsuite{0} skipped=\"{1}\" timestamp=\"{2}\">\n",
                  totals, tally.skipped, began_));
  for (const CellResult& result : results) put(test_case(result, suite_));
  put("  </testsuite>\n</testsuites>\n");
  if (file) file->commit();
}

}  // namespace aenv::matrix
