#include "cluster/node_clients.h"

#include "http/status.h"

namespace aenv::cluster {

std::shared_ptr<http::Client> NodeClients::client_for(const Member& member) {
  constexpr std::chrono::seconds kConnectTimeout{2};
  const std::lock_guard lock(mutex_);
  std::shared_ptr<http::Client>& client = clients_[member.name];
  if (!client || client->url() != member.info.url)
    client =
        std::make_shared<http::Client>(member.info.url, tls_, "node " + member.name.text(), kConnectTimeout);
  return client;
}

std::string NodeClients::call(const Member& member, const std::string& method, const std::string& target,
                              const std::string& body, Deadline deadline) {
  http::Response response =
      client_for(member)->send({method, target, {{kCallerHeader, "member"}}, body}, deadline);
  if (!response.ok())
    fail(http::code_of_status(response.head.status), "node {}: {}", member.name.text(), response.message());
  return std::move(response.body);
}

void NodeClients::keep_only(const Members& members) {
  const std::lock_guard lock(mutex_);
  std::erase_if(clients_, [&](const auto& entry) { return !find_member(members, entry.first); });
}

}  // namespace aenv::cluster
