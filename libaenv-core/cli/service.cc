#include "cli/command.h"
#include "client/remote_service.h"
#include "service/local_service.h"
#include "storage/cache/saved_note.h"

namespace aenv::cli {

service::VmService& Args::service() const {
  if (service_) return *service_;
  if (is_remote_) {
    service_ = std::make_shared<client::RemoteService>(client::chosen_login());
  } else {
    // A reboot or an outage may have cut short the saving of remote layers.
    cache::resume_saving(store().root());
    service_ = service::make_operator_service(
        store(), [this]() -> const store::Settings& { return settings(); },
        engines_ != nullptr ? *engines_ : service::Engines());
  }
  return *service_;
}

}  // namespace aenv::cli
