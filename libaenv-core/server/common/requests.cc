#include "server/common/requests.h"

#include "base/sha256.h"
#include "base/text.h"
#include "vm/ops/removal.h"

namespace aenv::server {

vm::VmId parse_vm_id(std::string_view word) {
  const auto id = vm::VmId::parse(word);
  if (!id) fail(ErrorCode::kNotHere, "no sandbox '{}'", word);
  return *id;
}

vm::VmRecord load_requested_vm(Node& node, Exchange& exchange, std::string_view word) try {
  vm::VmRecord record = node.service.load_vm(parse_vm_id(word));
  exchange.notes.subject = word;
  return record;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotHere) throw;
  fail(ErrorCode::kNotHere, "no sandbox '{}'", word);
}

void check_client(const Exchange& exchange) {
  http::await_unless_gone(-1, 0, exchange.stream().fd(), Deadline::after({}));
}

service::StartRequest start_request_of(const Exchange& exchange, vm::VmSpec spec, uint32_t count) {
  service::StartRequest request{
      .spec = std::move(spec), .count = count, .check_wanted = [&exchange] { check_client(exchange); }};
  if (const auto key = exchange.header("Idempotency-Key")) {
    const auto attempt =
        exchange.stream().is_mutual() ? exchange.header(cluster::kAttemptHeader) : std::nullopt;
    request.key = {sha256(*key).hex(), parse_unsigned(attempt.value_or("")).value_or(0),
                   exchange.stall_timeout()};
  }
  return request;
}

std::vector<cluster::MigrationRecord> stored_for_gone_nodes(Node& node, const Exchange& exchange) {
  std::vector<cluster::MigrationRecord> stored;
  if (!node.cluster || !exchange.stream().is_mutual()) return stored;
  const std::string names = exchange.header(cluster::kAlsoForHeader).value_or("");
  for (const std::string_view word : split(names, ',')) {
    const auto name = cluster::NodeName::parse(word);
    if (!name) continue;
    for (const std::string& text : node.cluster->bindings.migration_records(*name)) {
      if (auto record = cluster::MigrationRecord::decode(text); !vm::is_overdue(record.vm))
        stored.push_back(std::move(record));
    }
  }
  return stored;
}

}  // namespace aenv::server
