// Apart from the rest of Args, so that only the programs that ask for a backend are linked with both kinds.

#include "client/backend.h"

#include "storage/cache/saved_note.h"
#include "cli/command.h"
#include "client/login.h"

namespace aenv::cli {

client::Backend& Args::backend() const {
  if (!backend_) {
    // A reboot or an outage may have cut that work short.
    if (!is_remote_) cache::resume_saving(store().root());
    backend_ = is_remote_ ? client::remote_backend(client::chosen_login())
                          : client::local_backend(store(),
                                                  [this]() -> const store::Settings& { return settings(); });
  }
  return *backend_;
}

}  // namespace aenv::cli
