#include "storage/cache/saved_note.h"

#include "base/json.h"
#include "base/rpc.h"
#include "storage/cache/fetcher_link.h"
#include "storage/cache/stub.h"

namespace aenv::cache {
namespace {

constexpr std::chrono::seconds kLeasePatience{1};

Json saved_request(const std::vector<std::string>& remote_layers) {
  return {{"op", "saved"}, {"layers", remote_layers}};
}

}  // namespace

void write_saved_note(const Path& state_directory) {
  if (!path_exists(saved_note(state_directory))) write_file_atomically(saved_note(state_directory), "");
}

void note_saved(const Path& state_directory, const std::vector<Path>& layers) noexcept try {
  std::vector<std::string> remote_layers;
  for (const Path& layer : layers) {
    if (is_stub(layer)) remote_layers.push_back(layer.filename());
  }
  if (remote_layers.empty()) return;
  write_saved_note(state_directory);
  ask_fetcher(state_directory, saved_request(remote_layers),
              [](int socket) { receive_reply(socket, kFetcherPeer, Deadline::after(kLeasePatience)); });
} catch (const std::exception&) {
  // The thing is saved all the same.
}

void resume_saving(const Path& state_directory) noexcept try {
  if (path_exists(saved_note(state_directory)))
    send_to_fetcher(connect_to_fetcher(state_directory).get(), saved_request({}));
} catch (const std::exception&) {
  // The next command tries again.
}

}  // namespace aenv::cache
