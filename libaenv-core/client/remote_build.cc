// The part of RemoteService that builds: the command's side of service/build_messages.h.

#include <sys/stat.h>

#include "base/socket.h"
#include "client/remote_service.h"
#include "http/query.h"
#include "service/build_messages.h"

namespace aenv::client {
namespace {

using service::BuildEvent;
using service::ContextAnswer;

constexpr size_t kPieceBytes = 256 * kKiB;

// Answers a node's requests for the folders and files of the build context. The node may list or read only
// the root and entries that an earlier listing returned, so it cannot reach a file that is ignored or outside
// the context.
class ContextServer {
 public:
  ContextServer(build::Tree& tree, const build::TreeEntry& root, int socket, std::string peer)
      : tree_(tree), socket_(socket), peer_(std::move(peer)), shown_{{"", root}} {}

  // Answers the event if it is a request about the context, and otherwise does nothing.
  void answer(const BuildEvent& event) {
    if (event.list) send_result([&] { return list(find(*event.list, S_IFDIR)); });
    if (event.explain_absence) send({.explanation = tree_.explain_absence(*event.explain_absence)});
    for (const std::string& path : event.read) send_result([&] { return send_content(find(path, S_IFREG)); });
  }

 private:
  void send(const ContextAnswer& answer) const {
    send_message(socket_, service::encode_body(answer).json(), peer_, Deadline::never());
  }

  void send_result(const std::function<ContextAnswer()>& work) const {
    ContextAnswer answer;
    try {
      answer = work();
    } catch (const Error& error) {
      answer.error = ErrorMessage::of(error);
    }
    send(answer);
  }

  [[nodiscard]] const build::TreeEntry& find(const std::string& path, mode_t type) const {
    const auto found = shown_.find(path);
    if (found == shown_.end() || (found->second.mode & S_IFMT) != type)
      fail(ErrorCode::kFailed, "{} asked for something that is not in the context", peer_);
    return found->second;
  }

  ContextAnswer list(const build::TreeEntry& folder) {
    ContextAnswer answer;
    for (const std::string& name : tree_.names(folder)) {
      if (const auto child = tree_.child(folder, name))
        answer.entries.push_back(shown_[child->path] = *child);
    }
    return answer;
  }

  // Sends the file's content in pieces. Returns the empty answer with which the caller marks the end.
  ContextAnswer send_content(const build::TreeEntry& file) {
    const image::StreamPtr stream = tree_.open(file);
    std::vector<std::byte> piece;
    for (uint64_t left = file.size_bytes; left > 0; left -= piece.size()) {
      piece.resize(std::min<uint64_t>(left, kPieceBytes));
      if (stream->read(piece) < piece.size())
        fail(ErrorCode::kRetry, "{} shrank while it was being copied", file.path);
      send({.piece_bytes = piece.size()});
      send_all(socket_, piece, peer_, Deadline::never());
    }
    return {};
  }

  build::Tree& tree_;
  const int socket_;
  const std::string peer_;
  std::map<std::string, build::TreeEntry> shown_;
};

void pass_on_report(const BuildEvent& event, build::Observer& observer, Progress& progress) {
  if (event.step) observer.step(*event.step);
  if (event.output) observer.output(*event.output);
  if (event.failed_step) observer.failed(*event.failed_step);
  if (event.warning) progress.warn(*event.warning);
  if (event.doing) progress.begin(*event.doing, 0, Progress::Unit::kItems);
}

}  // namespace

build::Result RemoteService::build(const build::Spec& spec, const build::Options& options,
                                   build::Tree& context, build::Observer& observer, Progress& progress) {
  if (!spec.name.empty()) store::check_name(spec.name);
  if (!options.image_name.empty()) store::check_name(options.image_name);
  const service::BuildRequest request{spec, options, context.root()};
  // The name is in the URL so that a gateway can send all builds of that name to the same node, which has
  // their steps in its cache.
  const std::string& name = spec.name.empty() ? options.image_name : spec.name;
  const UniqueFd socket = relay_.upgrade("/aenv/builds?name=" + http::escape(name), service::kBuildProtocol);
  const std::string& peer = relay_.url();
  ContextServer server(context, request.context_root, socket.get(), peer);

  BuildEvent event;
  try {
    send_message(socket.get(), service::encode_body(request).json(), peer, Deadline::never());
    while (!event.result && !event.error) {
      const auto message = receive_document(socket.get(), peer, Deadline::never());
      if (!message) break;
      event = service::decode_body<BuildEvent>(*message, "a message from " + peer);
      server.answer(event);
      pass_on_report(event, observer, progress);
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDisconnected) throw;
  }
  if (event.result) return std::move(*event.result);
  if (event.error) throw event.error->to_error();
  fail(ErrorCode::kRetry, "the connection to {} was lost during the build; its finished steps are cached",
       peer);
}

}  // namespace aenv::client
