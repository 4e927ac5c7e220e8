#include "vm/ops/services.h"

#include "vm/ops/lifecycle.h"

namespace aenv::vm {
namespace {

void for_each_service(const store::Store& store, const VmRecord& owner,
                      const std::function<void(const VmRecord&)>& act) {
  for (const auto& [name, id] : services_of(owner)) {
    const auto service = VmFolder(store, id).observe();
    if (service) with_context("service " + name, [&] { act(*service); });
  }
}

}  // namespace

std::map<std::string, StartArguments> plan_services(const StartSource& source, const VmSpec& spec,
                                                    const Batch& batch) {
  std::map<std::string, StartArguments> services;
  for (const StartArguments& service : batch.services) services[service.spec.hostname] = service;
  if (const auto* entry = std::get_if<store::Entry>(&source)) {
    for (const store::SavedService& saved : entry->record.services) {
      services[parse_link_name(saved.name)] = {store::Entry{entry->id, saved.record},
                                               {.cold = spec.cold},
                                               {.as_service = true, .is_saved_service = true}};
    }
  } else if (const auto* parent = std::get_if<CapturedVm>(&source)) {
    auto captured = parent->services.begin();
    for (const auto& [name, id] : services_of(parent->record))
      services[name] = {*captured++, {.cold = spec.cold}, {.as_service = true}};
  }
  for (const Link& link : spec.links) services.erase(link.name);
  for (const ServiceRequest& service : spec.services)
    services[service.name] = {service.source, {}, {.as_service = true, .service_env = service.env}};
  return services;
}

NewVms start_service(const store::Store& store, const store::Settings& settings, const std::string& name,
                     StartArguments service, const VmSpec& spec, const Batch& batch,
                     const std::vector<VmId>& owners, Progress& progress) {
  service.spec.hostname = name;
  // A service gets no more network, and no less isolation, than its owner.
  service.spec.network = spec.network;
  service.spec.network.required.clear();
  service.spec.strict_confinement |= spec.strict_confinement;
  service.spec.virtualized |= spec.virtualized;
  service.batch.count = batch.count;
  service.batch.needs_profile = batch.needs_profile;
  service.batch.adjust = [&, earlier = service.batch.adjust](uint32_t index, VmRecord& record) {
    if (earlier) earlier(index, record);
    record.kept.service_of = owners.at(index).text();
  };
  return with_context("service " + name, [&] {
    return start_vms(store, settings, service.source, service.spec, service.batch, progress);
  });
}

void put_services_to_sleep(const store::Store& store, const VmRecord& owner) {
  for_each_service(store, owner, [&](const VmRecord& service) {
    if (service.state == VmState::kRunning) put_to_sleep(store, service.id);
  });
}

void wake_services(const store::Store& store, const store::Settings& settings, const VmRecord& owner) {
  for_each_service(store, owner, [&](const VmRecord& service) {
    if (is_asleep(service)) wake_vm(store, settings, service.id);
  });
}

}  // namespace aenv::vm
