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
    // Snapshots, images, paused VMs and volumes may have remote layers that the fetcher is still downloading.
    // Resume that work, in case a reboot or an outage interrupted it.
    cache::resume_saving(store().root());
    service_ = service::make_operator_service(
        store(), [this]() -> const store::Settings& { return settings(); },
        engines_ != nullptr ? *engines_ : service::Engines());
  }
  return *service_;
}

}  // namespace aenv::cli
