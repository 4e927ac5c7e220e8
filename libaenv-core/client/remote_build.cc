#include "client/remote_build.h"

#include "base/random.h"
#include "base/rpc.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/yaml.h"
#include "build/context.h"
#include "client/build_wire.h"
#include "client/relay.h"
#include "http/query.h"

namespace aenv::client {
namespace {

constexpr size_t kPieceBytes = 256 * kKiB;

// What a template's drives may refer to. Whatever is malformed is left for its parser to report.
std::vector<std::string> drive_refs(const Path& file) {
  std::vector<std::string> refs;
  const std::string extension = to_lower(file.extension().native());
  if (extension != ".yaml" && extension != ".yml") return refs;
  try {
    const yaml::Node top = yaml::load(file);
    for (const yaml::Entry& setting : top.entries("a template")) {
      if (yaml::canonical_key(setting.name()) != "drives") continue;
      for (const yaml::Node& drive : setting.value.items("drives")) {
        if (!drive.is_map()) refs.push_back(vm::parse_mount(drive.text("a drive"), "").source);
        for (size_t i = 0; drive.is_map() && i < drive.entries("a drive").size(); ++i) {
          const yaml::Entry& field = drive.entries("a drive")[i];
          if (yaml::canonical_key(field.name()) == "from") refs.push_back(field.value.text("from"));
        }
      }
    }
  } catch (const Error&) {
    // The parser's words are better.
  }
  return refs;
}

Path state_folder() try { return store::Store::locate({}); } catch (const Error&) {
  return {};
}

// Answers a node's questions, and only about what earlier answers have shown it. So it can reach nothing that
// is ignored, or outside the context.
class ContextServer {
 public:
  ContextServer(std::unique_ptr<build::Tree> tree, int socket, std::string peer)
      : tree_(std::move(tree)), socket_(socket), peer_(std::move(peer)), shown_{{"", tree_->root()}} {}

  // False if the message is no question.
  bool answer(const Json& message) {
    if (message.contains("list")) {
      send_or_fail([&] { return list(find(message["list"], S_IFDIR)); });
    } else if (message.contains("read")) {
      for (const Json& path : message["read"])
        send_or_fail([&] { return send_content(find(path, S_IFREG)); });
    } else if (message.contains("absent")) {
      send({{"text", encode_bytes(tree_->explain_absence(bytes_in(message["absent"])))}});
    } else {
      return false;
    }
    return true;
  }

  [[nodiscard]] Json describe_root() const { return encode_node(shown_.at("")); }

 private:
  void send(const Json& message) const { send_message(socket_, message, peer_, Deadline::never()); }

  void send_or_fail(const std::function<Json()>& work) const {
    Json message;
    try {
      message = work();
    } catch (const Error& error) {
      message = encode_failure(error);
    }
    send(message);
  }

  [[nodiscard]] const build::TreeEntry& find(const Json& path, mode_t type) const {
    const auto found = shown_.find(bytes_in(path));
    if (found == shown_.end() || (found->second.mode & S_IFMT) != type)
      fail(ErrorKind::kFailed, "{} asked for something that is not in the context", peer_);
    return found->second;
  }

  Json list(const build::TreeEntry& folder) {
    Json nodes = Json::array();
    for (const std::string& name : tree_->names(folder)) {
      if (const auto child = tree_->child(folder, name))
        nodes.push_back(encode_node(shown_[child->path] = *child));
    }
    return {{"nodes", std::move(nodes)}};
  }

  // In pieces, each after a message with its size. Returns the message that ends them.
  Json send_content(const build::TreeEntry& file) {
    const image::StreamPtr stream = tree_->open(file);
    std::vector<std::byte> piece;
    for (uint64_t left = file.size_bytes; left > 0; left -= piece.size()) {
      piece.resize(std::min<uint64_t>(left, kPieceBytes));
      if (stream->read(piece) < piece.size())
        fail(ErrorKind::kRetry, "{} shrank while it was being copied", file.path);
      send({{"size", piece.size()}});
      send_all(socket_, piece, peer_, Deadline::never());
    }
    return {{"size", 0}};
  }

  const std::unique_ptr<build::Tree> tree_;
  const int socket_;
  const std::string peer_;
  std::map<std::string, build::TreeEntry> shown_;
};

// Returns the result, if the message is that.
std::optional<build::Result> take_report(const Json& message, std::vector<build::StepReport>& steps,
                                         build::Observer& observer, Progress& progress) {
  if (message.contains("result"))
    return build::Result{message["result"], message.at("image"), std::move(steps), message.at("name_moved")};
  if (message.contains("step")) observer.step(steps.emplace_back(decode_step(message["step"])));
  if (message.contains("output")) observer.output(bytes_in(message["output"]));
  if (message.contains("warning")) progress.warn(bytes_in(message["warning"]));
  if (message.contains("doing")) progress.begin(bytes_in(message["doing"]), 0, Progress::Unit::kItems);
  return std::nullopt;
}

}  // namespace

// The parser of templates looks drives up in a state directory, so it gets one that holds just their records.
build::Spec load_remote_spec(Backend& server, const Path& file) {
  const Path folder = std::filesystem::temp_directory_path() / ("aenv-build-" + random_hex(16));
  const ScopeExit remove([&] { remove_tree(folder); });
  const store::Store store = store::Store::open(folder);
  for (const std::string& ref : drive_refs(file)) {
    if (!server.is_ref(ref)) continue;
    const store::Entry entry = server.resolve(ref);
    write_file_atomically(store.images() / store::record_file_name(entry.id),
                          store::encode_record(entry.record), Durability::kCrash);
    store::remember_source(store, ref, entry.id);
  }
  return build::load_spec(store, file);
}

build::Result build_remotely(const Login& login, const build::Spec& spec, const build::Options& options,
                             build::Observer& observer, Progress& progress) {
  if (!spec.name.empty()) store::check_name(spec.name);
  if (!options.image_name.empty()) store::check_name(options.image_name);
  auto tree = build::open_build_context(options.context.value(), spec.dockerfile, state_folder(), progress);
  Relay relay(login);
  const std::string& name = spec.name.empty() ? options.image_name : spec.name;
  const UniqueFd socket = relay.upgrade("/aenv/builds?name=" + http::escape(name), kBuildProtocol);
  ContextServer context(std::move(tree), socket.get(), login.url);
  Json message = encode_order(spec, options);
  message["context"] = context.describe_root();
  std::vector<build::StepReport> steps;
  try {
    send_message(socket.get(), message, login.url, Deadline::never());
    while (receive_message(socket.get(), message, login.url, Deadline::never())) {
      throw_if_failure(message);
      if (context.answer(message)) continue;
      if (auto result = take_report(message, steps, observer, progress)) return std::move(*result);
    }
  } catch (const Json::exception& error) {
    fail(ErrorKind::kDamaged, "a message from {}: {}", login.url, error.what());
  } catch (const Error& error) {
    if (error.error_number() != ECONNRESET) throw;
  }
  fail(ErrorKind::kRetry, "the connection to {} was lost during the build; its finished steps are cached",
       login.url);
}

}  // namespace aenv::client
