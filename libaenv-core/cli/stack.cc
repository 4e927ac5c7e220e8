#include "cli/stack.h"

#include "base/id_prefix.h"
#include "storage/store/catalog.h"
#include "storage/store/verification.h"

namespace aenv::cli {
namespace {

bool is_ref(const Args& args, const std::string& word) {
  if (word.starts_with('/') || word.starts_with('.')) return false;
  if (word == "-") fail(ErrorCode::kUsage, "a layer cannot come from stdin; it must be a seekable file");
  const bool has_store = path_exists(store::Store::locate(args.value("state-dir")) / "format");
  const auto id = has_store ? store::try_resolve(args.store(), word) : std::nullopt;
  if (!path_exists(word)) {
    if (id) return true;
    fail(ErrorCode::kNotFound, "no image, snapshot or file '{}'; `aenv-store ls` lists the first two{}", word,
         id_prefix_hint(word));
  }
  std::error_code ignored;
  if (!id || std::filesystem::is_directory(word, ignored)) return id.has_value();
  fail(ErrorCode::kUsage, "'{0}' is ambiguous: the file ./{0}, or {1}; write one of those", word,
       id->short_hex());
}

}  // namespace

StackOperand resolve_stack(const Args& args, const std::vector<std::string>& words) {
  if (words.size() == 1 && is_ref(args, words[0])) return resolve_ref_stack(args, words[0]);
  for (const std::string& word : words) {
    if (path_exists(word) || !is_ref(args, word)) continue;
    fail(ErrorCode::kUsage, "'{}' is a whole stack, so it stands alone; a file on its disk goes after --path",
         word);
  }
  return {.paths = {words.begin(), words.end()}};
}

void verify_stack(const Args& args, const std::vector<std::string>& words) {
  std::vector<Digest> digests;
  for (const store::LayerRef& layer : resolve_stack(args, words).recorded.value_or(store::LayerList()))
    digests.push_back(layer.digest);
  if (!digests.empty()) store::verify_layers(args.store(), digests);
}

StackOperand resolve_ref_stack(const Args& args, const std::string& ref) {
  const auto [id, record] = store::resolve(args.store(), ref);
  if (args.flag("memory") && !record.guest)
    fail(ErrorCode::kUsage, "'{}' is an image, and only a snapshot has memory", ref);
  const store::LayerList& layers = args.flag("memory") ? record.guest->memory : record.disk;
  return {store::layer_paths(args.store(), layers), layers, id};
}

}  // namespace aenv::cli
