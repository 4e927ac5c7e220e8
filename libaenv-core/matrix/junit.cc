#include "matrix/junit.h"

#include "base/text.h"
#include "base/units.h"
#include "base/xml_text.h"
#include "matrix/log_text.h"

namespace aenv::matrix {
namespace {

// A report has only the end of each log, because programs that read JUnit files limit their size.
constexpr uint64_t kFailedLogBytes = 256 * kKiB;
constexpr uint64_t kPassedLogBytes = 16 * kKiB;

std::string attribute(std::string_view name, std::string_view value) {
  return fmt::format(" {}=\"{}\"", name, escape_xml_attribute(printable(value)));
}

std::string element_text(std::string_view text) { return escape_xml_text(join(plain_lines(text), "\n")); }

std::string detail_xml(const TestDetail& detail) {
  std::string attributes;
  // The schema demands a type of the elements for reruns, and allows no attribute on those for output.
  if (!detail.element.starts_with("system-")) {
    const bool is_rerun = detail.element.starts_with("rerun") || detail.element.starts_with("flaky");
    if (!detail.message.empty()) attributes += attribute("message", detail.message);
    if (!detail.type.empty() || is_rerun) attributes += attribute("type", detail.type);
  }
  return fmt::format("      <{0}{1}>{2}</{0}>\n", detail.element, attributes, element_text(detail.text));
}

std::string case_xml(const TestCase& test, std::string_view classname) {
  std::string xml = fmt::format("    <testcase{}{} time=\"{:.3f}\">\n", attribute("name", test.name),
                                attribute("classname", classname), test.seconds);
  for (const TestDetail& detail : test.details) xml += detail_xml(detail);
  return xml + "    </testcase>\n";
}

TestCase case_of_cell(const CellResult& result) {
  TestCase test{.name = result.cell.title(), .seconds = result.seconds};
  const bool failed = is_failure(result.verdict);
  const std::string log = join(log_tail(result.log, failed ? kFailedLogBytes : kPassedLogBytes), "\n");
  // A failed cell's log goes inside <failure> or <error>, because most viewers do not show <system-out>.
  if (failed) {
    std::vector<std::string> lines = result.remains.lines();
    lines.insert(lines.begin(), log);
    test.details.push_back(
        {.element = result.verdict == Verdict::kFailed ? "failure" : "error",
         .message = result.explanation(),
         .type = std::string(result.causes.empty() ? "" : to_string(result.causes[0].kind)),
         .text = join(lines, "\n")});
  }
  if (result.verdict == Verdict::kSkipped) test.details.push_back({"skipped", result.reason});
  if (!failed && !log.empty()) test.details.push_back({.element = "system-out", .text = log});
  std::string notes;
  for (const std::string& note : result.notes) notes += printable(note) + "\n";
  for (const SavedLog& other : result.other_logs) {
    notes += printable(other.title + ": " + other.path.native()) + "\n";
    for (const std::string& line : log_tail(other.path, kPassedLogBytes)) notes += "| " + line + "\n";
  }
  if (!notes.empty()) test.details.push_back({.element = "system-err", .text = notes});
  return test;
}

// The schema allows properties only in a suite, so each name begins with its cell's number.
std::string properties_xml(std::span<const CellResult> results) {
  std::string xml;
  const auto add = [&](const Cell& cell, std::string_view name, std::string_view value) {
    xml += fmt::format("      <property{}{}/>\n", attribute("name", fmt::format("{}.{}", cell.number, name)),
                       attribute("value", value));
  };
  for (const CellResult& result : results) {
    for (const Variable& variable : result.cell.variables) {
      if (result.cell.run <= 1 && !variable.is_in_list) add(result.cell, variable.name, variable.value);
    }
  }
  for (const FailureRate& rate : failure_rates(results)) add(*rate.cell, "failure-rate", rate.text());
  return xml.empty() ? xml : "    <properties>\n" + xml + "    </properties>\n";
}

std::string totals_xml(std::string_view name, const Tally& tally, double seconds) {
  return fmt::format(R"({} tests="{}" failures="{}" errors="{}" time="{:.3f}")", attribute("name", name),
                     tally.total(), tally.failed, tally.errors, seconds);
}

// Viewers merge cases of one class and name, so the cell's title is added to each class.
std::string imported_suite_xml(const TestSuite& suite, const Cell& cell) {
  const std::string title = cell.title();
  const auto in_cell = [&](const std::string& name) {
    return name.empty() ? title : name + " [" + title + "]";
  };
  Tally tally;
  double seconds = 0;
  std::string xml;
  for (const TestCase& test : suite.cases) {
    tally.add(verdict_of(test));
    seconds += test.seconds;
    xml += case_xml(test, in_cell(test.classname.empty() ? suite.name : test.classname));
  }
  for (const TestDetail& output : suite.output) xml += detail_xml(output);
  return fmt::format("  <testsuite{} skipped=\"{}\">\n{}  </testsuite>\n",
                     totals_xml(in_cell(suite.name), tally, seconds), tally.skipped, xml);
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
  Tally of_cells;
  Tally of_all;
  for (const CellResult& result : results) {
    of_cells.add(result.verdict);
    of_all.add(result.verdict);
    for (const TestSuite& suite : result.suites) {
      for (const TestCase& test : suite.cases) of_all.add(verdict_of(test));
    }
  }
  const double seconds = milliseconds_since(began_at_) / 1000;
  put(fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites{}>\n"
      "  <testsuite{} skipped=\"{}\" timestamp=\"{}\">\n",
      totals_xml(suite_, of_all, seconds), totals_xml(suite_, of_cells, seconds), of_cells.skipped, began_));
  put(properties_xml(results));
  for (const CellResult& result : results) put(case_xml(case_of_cell(result), suite_));
  put("  </testsuite>\n");
  for (const CellResult& result : results) {
    for (const TestSuite& suite : result.suites) put(imported_suite_xml(suite, result.cell));
  }
  put("</testsuites>\n");
  if (file) file->commit();
}

}  // namespace aenv::matrix
