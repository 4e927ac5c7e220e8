// What commands ask of any node: about words, images and snapshots.

#include <thread>

#include "service/admission.h"
#include "server/native/request.h"
#include "cluster/cluster.h"
#include "server/e2b/templates.h"
#include "client/wire.h"
#include "image/oci/pull.h"
#include "image/repo/guard.h"

namespace aenv::server {
namespace {

std::vector<std::string> names_of(const std::optional<std::string>& name) {
  return name ? std::vector{*name} : std::vector<std::string>();
}

Json describe_server(Call& call) {
  if (!call.node.cluster) return {{"cores", std::max(std::thread::hardware_concurrency(), 1U)}};
  uint64_t cores = 0;
  const auto members = call.node.cluster->directory.members();
  for (const auto& member : *members) cores += member->load.draining ? 0 : member->about.cpus;
  return {{"cores", cores}};
}

Json find(Call& call) {
  if (const auto word = call.exchange.query("vm")) {
    const auto id = find_vm(call.node, *word);
    return {{"id", id ? Json(id->text()) : Json()}};
  }
  Catalog& catalog = *call.node.catalog;
  const std::string ref = call.exchange.query("ref").value_or("");
  const auto id = ref.empty()                   ? std::nullopt
                  : call.exchange.query("name") ? catalog.find_name(ref)
                                                : catalog.find(ref);
  const auto record = id ? catalog.record(*id) : std::nullopt;
  if (!record) return {{"id", nullptr}};
  Json found = client::encode_entry({*id, *record});
  found["is_name"] = catalog.find_name(ref).has_value();
  return found;
}

Json list_records(Call& call) {
  std::vector<std::string> problems;
  Json entries = Json::array();
  for (const store::Entry& entry : call.node.catalog->entries(problems))
    entries.push_back(client::encode_entry(entry));
  return {{"entries", std::move(entries)}, {"problems", problems}};
}

Json list_names(Call& call) {
  Json all = Json::array();
  for (const auto& [id, names] : call.node.catalog->names()) all.push_back({{"id", id}, {"names", names}});
  return all;
}

Json plan_removals(Call& call) {
  const auto refs =
      call.read([](const Json& body) { return body.at("refs").get<std::vector<std::string>>(); });
  const store::NamesByRecord names = call.node.catalog->names();
  Json removals = Json::array();
  for (const std::string& ref : refs)
    removals.push_back(client::encode_removal(call.node.catalog->plan_removal(ref, names)));
  return {{"removals", std::move(removals)}};
}

Json remove_records(Call& call) {
  call.node.catalog->remove(call.read([](const Json& body) {
    std::vector<store::Removal> removals;
    for (const Json& removal : body.at("removals")) removals.push_back(client::decode_removal(removal));
    return removals;
  }));
  return {};
}

Json squash(Call& call) {
  const auto [source, name] = call.read([](const Json& body) {
    return std::pair(body.at("id").get<store::RecordId>(), client::name_field(body, "name"));
  });
  const store::Entry entry = call.node.catalog->load(source);
  uint64_t size_bytes = 0;
  for (const store::LayerRef& layer : entry.record.all_layers()) size_bytes += layer.size_bytes;
  check_disk_room(call.node, size_bytes);
  const store::RecordId id = vm::squash_snapshot(call.node.store, entry, std::nullopt, call);
  call.node.catalog->publish(id, names_of(name));
  return {{"id", id}};
}

struct Pull {
  std::string source;
  std::optional<std::string> name;
  bool refresh = true;  // else what the word means already will do
  image::PullOptions options;
};

Pull decode_pull(const Json& body) {
  Pull pull{body.at("source"),
            client::name_field(body, "name"),
            body.value("refresh", true),
            {.eager = body.value("eager", false)}};
  if (const auto text = optional_field<std::string>(body, "platform"))
    pull.options.platform = with_context("--platform", [&] { return repo::Platform::parse(*text); });
  if (const auto text = optional_field<std::string>(body, "size"))
    pull.options.disk_size_bytes = with_context("--size", [&] { return image::parse_disk_size(*text); });
  return pull;
}

Json pull(Call& call) {
  Node& node = call.node;
  Pull order = call.read(decode_pull);
  check_source(order.source);
  order.options.network = network_for_clients(node);
  store::Workspace workspace(node.store);
  auto id = order.refresh ? std::nullopt : node.catalog->find(order.source);
  if (!id) {
    check_disk_room(node);
    try {
      id = node.metrics.stage("pull",
                              [&] { return image::pull(workspace, order.source, order.options, call); });
    } catch (const repo::ConnectionDenied& denial) {
      refuse(403, "{}", denial.what());
    }
  }
  node.catalog->publish(*id, names_of(order.name));
  return {{"id", *id}};
}

}  // namespace

Routes command_record_routes() {
  return {{"GET", "/aenv/server", as_route<describe_server>},
          {"GET", "/aenv/find", as_route<find>},
          {"GET", "/aenv/records", as_route<list_records>},
          {"GET", "/aenv/names", as_route<list_names>},
          {"POST", "/aenv/removals/plan", as_route<plan_removals>},
          {"POST", "/aenv/removals", as_route<remove_records>},
          {"POST", "/aenv/squashes", as_route<squash>},
          {"POST", "/aenv/pulls", as_route<pull>}};
}

}  // namespace aenv::server
