#pragma once

// A VM's services. Each is a VM of its own, which its owner reaches by a link. It is started before its
// owner, and is forked, saved, paused and removed with it.

#include "vm/ops/start.h"

namespace aenv::vm {

// The services that VMs from this source and spec are to have. A link or service of the spec, or a service of
// the batch, takes the place of the source's service of that name.
std::map<std::string, StartArguments> plan_services(const StartSource& source, const VmSpec& spec,
                                                    const Batch& batch);

// The VMs that are about to start. A service gets no more network, and no less isolation, than they do.
struct ServiceOwners {
  std::vector<VmId> ids;
  VmSpec spec;  // with what they inherit
  NetworkChoice network;
  std::vector<store::NetworkLimit> limits;
  bool needs_profile = false;
};

// Starts one clone of the service for each owner, in their order.
NewVms start_service(const store::Store& store, const store::Settings& settings, const std::string& name,
                     StartArguments service, const ServiceOwners& owners, Progress& progress);

// Both skip a service that has ended or is gone.
void put_services_to_sleep(const store::Store& store, const VmRecord& owner);
void wake_services(const store::Store& store, const store::Settings& settings, const VmRecord& owner);

}  // namespace aenv::vm
