#include "base/error.h"
#include "base/text.h"
#include "build/scope.h"

namespace aenv::build {
namespace {

bool is_url(std::string_view word) { return word.starts_with("http://") || word.starts_with("https://"); }

std::string_view without_query(std::string_view url) { return url.substr(0, url.find_first_of("?#")); }

bool is_git_address(std::string_view word) {
  return word.starts_with("git@") || word.starts_with("git://") || word.starts_with("ssh://") ||
         (is_url(word) && without_query(word).ends_with(".git"));
}

std::string file_name_in(std::string_view url) {
  const std::string_view address = without_query(url).substr(url.find("://") + 3);
  const std::vector<std::string> names =
      clean_components(percent_decode(address.substr(std::min(address.find('/'), address.size()))));
  return names.empty() ? "__unnamed__" : names.back();
}

std::vector<std::string> read_excludes(const Scope& scope) {
  std::vector<std::string> patterns = scope.typed_flags("exclude");
  IgnoreRules checked;
  for (const std::string& pattern : patterns) {
    scope.budget().spend(pattern.size() * Budget::kEntryUnits);
    with_context("--exclude", [&] { checked.add(pattern); });
  }
  return patterns;
}

}  // namespace

CopyStep plan_copy(const Scope& scope, const StageFinder& find_stage) {
  const Instruction& instruction = scope.instruction();
  const bool is_add = instruction.keyword == Keyword::kAdd;
  std::vector<std::string> sources = scope.words();
  if (sources.size() < 2)
    fail(ErrorCode::kDamaged, "{} needs a source and a destination", to_string(instruction.keyword));
  check_limit(sources.size() - 1, kMaxSources, "sources");
  const std::string destination = scope.settings().absolute(sources.back());
  const Path last_name = Path(sources.back()).filename();
  sources.pop_back();

  const bool keep_parents = scope.switch_flag("parents").value_or(false);
  const std::optional<bool> unpack = scope.switch_flag("unpack");
  CopyStep step{.files = {.selector = {.excludes = read_excludes(scope), .keep_parents = keep_parents}},
                .unpack = is_add && unpack.value_or(true),
                .place = {.destination = destination,
                          .is_folder = last_name.empty() || last_name == "." || last_name == "..",
                          .owner = scope.flag("chown").value_or("")}};
  if (const auto mode = scope.flag("chmod"))
    step.chmod = with_context("--chmod", [&] { return ModeChange(*mode); });
  step.place.folder_permissions = step.chmod.octal().value_or(step.place.folder_permissions);
  // BuildKit ignores --link when --chmod is also given, and so do we.
  step.place.overlays = scope.switch_flag("link").value_or(false) && step.chmod.text().empty();
  for (const HereDocument& document : instruction.documents) {
    step.documents.emplace_back(Path(document.name).filename(),
                                document.expands
                                    ? expand_document(document.content, scope.variables(), scope.budget())
                                    : document.content);
  }
  for (auto source = sources.begin(); source != sources.end(); ++source) {
    if (!step.documents.empty() && source->starts_with("<<")) {
      if ((*source == "<<" || *source == "<<-") && source + 1 != sources.end()) ++source;
    } else if (source->empty()) {
      fail(ErrorCode::kDamaged, "a source is empty; is its variable declared with ARG in this stage?");
    } else if (is_git_address(*source)) {
      fail(ErrorCode::kDamaged, "a Git repository is not supported as a source; use RUN git clone");
    } else if (!is_url(*source)) {
      check_limit(source->size(), kMaxPathBytes, "bytes in a path");
      step.files.selector.patterns.push_back(*source);
    } else if (is_add) {
      check_limit(source->size(), kMaxInstructionBytes, "bytes in a URL");
      step.downloads.push_back({.url = *source,
                                .file_name = file_name_in(*source),
                                .unpack = unpack.value_or(false),
                                .patterns_before = step.files.selector.patterns.size()});
    } else {
      fail(ErrorCode::kDamaged, "COPY does not download; use ADD");
    }
  }
  if (const auto checksum = scope.flag("checksum")) {
    if (step.downloads.size() != 1 || !step.files.selector.patterns.empty())
      fail(ErrorCode::kDamaged, "--checksum is for one URL");
    step.downloads[0].checksum =
        with_context("--checksum", [&] { return Digest::parse(to_lower(*checksum)); });
  }
  if (const std::vector<std::string> from = scope.typed_flags("from"); !from.empty()) {
    if (const std::string name = scope.expand_origin(from.back()); !name.empty())
      step.files.stage = find_stage(name);
  }
  return step;
}

}  // namespace aenv::build
