#include "cluster/node_clients.h"

#include "base/json.h"

namespace aenv::cluster {

std::shared_ptr<http::Client> NodeClients::client_for(const Member& member) {
  constexpr std::chrono::seconds kConnectTimeout{2};
  const std::lock_guard lock(mutex_);
  std::shared_ptr<http::Client>& client = clients_[member.name];
  if (!client || client->url() != member.about.url)
    client =
        std::make_shared<http::Client>(member.about.url, tls_, "node " + member.name.text(), kConnectTimeout);
  return client;
}

Json NodeClients::call(const Member& member, const std::string& method, const std::string& target, const Json& body,
                 Deadline deadline) {
  const http::Response response = client_for(member)->send(
      {method, target, {{kCallerHeader, "member"}}, body.is_null() ? "" : dump_json(body)}, deadline);
  if (!response.ok())
    http::refuse(response.head.status, "node {}: {}", member.name.text(), response.message());
  return response.body.empty() ? Json()
                               : parse_json(response.body, "the answer of node " + member.name.text());
}

void NodeClients::keep_only(const Members& members) {
  const std::lock_guard lock(mutex_);
  std::erase_if(clients_, [&](const auto& entry) { return !find_member(members, entry.first); });
}

}  // namespace aenv::cluster
