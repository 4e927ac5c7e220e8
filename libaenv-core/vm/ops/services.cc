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
  for (const StartArguments& service : batch.services) services[service.spec.hostname] = service;
  for (const Link& link : spec.links) services.erase(link.name);
  for (const ServiceRequest& service : spec.services)
    services[service.name] = {service.source, {}, {.as_service = true, .service_env = service.env}};
  if (batch.as_service && !services.empty())
    fail(ErrorCode::kUsage, "the snapshot has services of its own, which a service cannot have");
  return services;
}

NewVms start_service(const store::Store& store, const store::Settings& settings, const std::string& name,
                     StartArguments service, const ServiceOwners& owners, Progress& progress) {
  service.spec.hostname = name;
  add_limits(service.source, owners.limits);
  // In a reset, a service keeps its own policy.
  if (!service.batch.network) {
    service.batch.network = owners.network;
    service.spec.network = {.mode = owners.network.mode, .limit = owners.network.limit};
  }
  service.spec.strict_confinement |= owners.spec.strict_confinement;
  service.spec.virtualized |= owners.spec.virtualized;
  service.batch.count = static_cast<uint32_t>(owners.ids.size());
  service.batch.needs_profile = owners.needs_profile;
  service.batch.adjust = [&](uint32_t index, VmRecord& record) {
    record.kept.service_of = owners.ids.at(index).text();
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
