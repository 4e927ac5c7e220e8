#include "server/e2b/build_recipe.h"

#include <algorithm>

#include "base/random.h"
#include "base/text.h"
#include "build/words.h"
#include "server/common/http_types.h"

namespace aenv::server {
namespace {

using build::Keyword;

constexpr std::chrono::minutes kReadyTimeout{10};
// Clients write for Bash, but an image need not have it. The command that is appended becomes $0.
const std::vector<std::string> kShell{"/bin/sh", "-c",
                                      R"([ -x /bin/bash ] && exec /bin/bash -c "$0"; exec /bin/sh -c "$0")"};

struct StepKind {
  std::string_view type;
  size_t min_arguments;
  size_t max_arguments;
  bool takes_pairs = false;
};
constexpr auto kKinds = std::to_array<StepKind>({{"RUN", 1, 2},
                                                 {"COPY", 2, 4},
                                                 {"WORKDIR", 1, 1},
                                                 {"USER", 1, 1},
                                                 {"ENV", 2, SIZE_MAX, true},
                                                 {"ARG", 2, SIZE_MAX, true},
                                                 {"LABEL", 2, SIZE_MAX, true},
                                                 {"EXPOSE", 1, SIZE_MAX},
                                                 {"VOLUME", 1, SIZE_MAX}});

const StepKind* find_kind(std::string_view type) {
  const auto* const kind = std::ranges::find(kKinds, type, &StepKind::type);
  return kind == kKinds.end() ? nullptr : kind;
}

RecipeStep parse_step(const JsonFields& fields, size_t number) {
  RecipeStep step{fields.required_text("type"), fields.texts("args"), fields.text("filesHash").value_or(""),
                  fields.flag("force").value_or(false)};
  for (char& letter : step.type) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  const StepKind* kind = find_kind(step.type);
  if (kind == nullptr)
    fail(ErrorCode::kUsage, "step {}: {} is not supported by this server", number, step.type);
  const size_t count = step.arguments.size();
  if (count < kind->min_arguments || count > kind->max_arguments || (kind->takes_pairs && count % 2 != 0) ||
      step.arguments[0].empty())
    fail(ErrorCode::kUsage, "step {}: those are not the arguments of {}", number, step.type);
  if (step.type == "COPY" && step.files_hash.empty())
    fail(ErrorCode::kUsage, "step {}: COPY needs filesHash", number);
  if (step.type != "COPY") step.files_hash.clear();
  return step;
}

// Returns a COPY's source path within the context. An upload holds only the files that the source matched, so
// for a source with wildcards this is the whole folder above the first wildcard.
std::string copy_source(const RecipeStep& step, bool& is_pattern) {
  const std::string& source = step.arguments[0];
  const size_t wildcard = source.find_first_of("*?[{");
  is_pattern = wildcard != std::string::npos;
  std::string literal = step.files_hash + "/";
  for (const char byte : is_pattern ? source.substr(0, source.rfind('/', wildcard) + 1) : source)
    literal += (byte == '$' || byte == '\\' ? "\\" : "") + std::string(1, byte);
  return build::quote_word(literal);
}

class RecipeWriter {
 public:
  explicit RecipeWriter(const store::Entry& base) : user_(base.record.defaults.user) {
    add(Keyword::kFrom, base.id.hex());
    add(Keyword::kShell, build::to_exec_form(kShell));
  }

  void add_step(const RecipeStep& step, size_t number) {
    place_ = place_of_step(number);
    const std::vector<std::string>& words = step.arguments;
    const auto word = [&](size_t i) { return i < words.size() ? words[i] : ""; };
    // An ARG is part of the cache key of every later RUN, so a random value makes them all miss the cache.
    if (step.force && !std::exchange(forced_, true)) add(Keyword::kArg, "AENV_SKIP_CACHE=" + random_hex(16));
    if (step.type == "RUN") {
      if (!word(1).empty()) set_user(word(1));
      add(Keyword::kRun, words[0]);
      if (!word(1).empty()) set_user(user_);
    } else if (step.type == "COPY") {
      bool is_pattern = false;
      const std::string source = copy_source(step, is_pattern);
      std::vector<build::Flag> flags;
      if (const std::string owner = word(2).empty() ? user_ : word(2); !owner.empty())
        flags.push_back({"chown", build::quote_flag(build::quote_word(owner))});
      if (!word(3).empty()) flags.push_back({"chmod", build::quote_flag(build::quote_word(word(3)))});
      add(Keyword::kCopy,
          build::to_exec_form({source, build::quote_word(words[1] + (is_pattern ? "/" : ""))}),
          std::move(flags));
    } else if (step.type == "USER") {
      set_user(user_ = words[0]);
    } else {
      const bool pairs = find_kind(step.type)->takes_pairs;
      std::string text;
      for (size_t i = 0; i < words.size(); ++i)
        text += (i == 0 ? "" : pairs && i % 2 == 1 ? "=" : " ") + build::quote_word(words[i]);
      add(build::parse_keyword(step.type), text);
    }
  }

  build::Recipe recipe;

 private:
  void add(Keyword keyword, std::string arguments, std::vector<build::Flag> flags = {}) {
    recipe.instructions.push_back({keyword, place_, std::move(flags), std::move(arguments)});
  }
  void set_user(const std::string& user) {
    add(Keyword::kUser, build::quote_word(user.empty() ? "0" : user));
  }

  std::string place_ = "base";
  std::string user_;
  bool forced_ = false;
};

// Returns the port if the command is the one that the SDKs' waitForPort generates. That command needs `ss`,
// which few images have, so our agent checks the port instead.
std::optional<uint16_t> awaited_port(std::string_view command) {
  constexpr std::string_view kBefore = "[ -n \"$(ss -Htuln sport = :";
  constexpr std::string_view kAfter = ")\" ]";
  if (!command.starts_with(kBefore) || !command.ends_with(kAfter)) return std::nullopt;
  const auto port =
      parse_unsigned(command.substr(kBefore.size(), command.size() - kBefore.size() - kAfter.size()));
  return port && *port <= UINT16_MAX ? std::optional(static_cast<uint16_t>(*port)) : std::nullopt;
}

}  // namespace

std::string place_of_step(size_t number) { return fmt::format("step {}", number); }

RecipeRequest RecipeRequest::parse(const JsonFields& fields) {
  if (fields.has("fromImageRegistry"))
    fail(ErrorCode::kUsage,
         "fromImageRegistry is not supported by this server, which uses the credentials in its own Docker "
         "configuration");
  if (fields.has("fromImage") == fields.has("fromTemplate"))
    fail(ErrorCode::kUsage, "give one of fromImage and fromTemplate");
  RecipeRequest request{.base = fields.required_text(fields.has("fromImage") ? "fromImage" : "fromTemplate"),
                        .base_is_template = fields.has("fromTemplate"),
                        .force = fields.flag("force").value_or(false),
                        .start_command = fields.text("startCmd").value_or(""),
                        .ready_command = fields.text("readyCmd").value_or("")};
  for (const JsonFields& step : fields.objects("steps"))
    request.steps.push_back(parse_step(step, request.steps.size() + 1));
  return request;
}

build::Spec RecipeRequest::to_spec(const store::Entry& base_entry) const {
  RecipeWriter writer(base_entry);
  for (size_t i = 0; i < steps.size(); ++i) writer.add_step(steps[i], i + 1);
  const auto port = awaited_port(ready_command);
  return {.recipe = std::move(writer.recipe),
          .service = {.start = start_command.empty() ? std::nullopt : std::optional(start_command),
                      .ready = port ? "" : ready_command,
                      .ready_port = port,
                      .ready_timeout = kReadyTimeout}};
}

}  // namespace aenv::server
