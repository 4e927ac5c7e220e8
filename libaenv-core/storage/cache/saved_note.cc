#include "storage/cache/saved_note.h"

#include "storage/cache/fetcher_link.h"
#include "storage/cache/stub.h"

namespace aenv::cache {
namespace {

constexpr std::chrono::seconds kLeaseTimeout{1};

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
  ask_fetcher(state_directory, {.op = FetcherOp::kSaved, .layers = remote_layers},
              [](FetcherReplies& replies) { replies.next(Deadline::after(kLeaseTimeout)); });
} catch (const std::exception&) {
  // The save itself has succeeded, and the next `aenv-store gc` tries this again.
}

void resume_saving(const Path& state_directory) noexcept try {
  if (path_exists(saved_note(state_directory)))
    send_to_fetcher(connect_to_fetcher(state_directory).get(), {.op = FetcherOp::kSaved});
} catch (const std::exception&) {
  // The next command tries again.
}

}  // namespace aenv::cache
