// The name server, which a guest's queries reach on the host.

#include "base/error.h"
#include "fuzz/target.h"
#include "net/layout.h"
#include "net/resolver.h"

namespace aenv::fuzz {
namespace {

constexpr size_t kHeaderBytes = 12;
constexpr size_t kMaxUdpBytes = 512;
constexpr int kFormatError = 1;

void answer(std::string_view query) {
  // This policy lets no name be looked up, so nothing leaves the process.
  static const net::PolicyEvaluator evaluate(net::Policy::parse({}, {"all"}));
  require(!evaluate.may_resolve("example.test"), "the target looks nothing up");
  net::DenialLog log({});  // which cannot be written
  net::Lookups lookups;
  const std::string reply = net::answer_query(query, true, evaluate, log, lookups);
  if (reply.empty()) fail(ErrorCode::kDamaged, "it deserves no answer");
  require(reply.size() >= kHeaderBytes && reply.size() <= kMaxUdpBytes, "an answer fits a datagram");
  require(reply.starts_with(query.substr(0, 2)), "an answer has its query's ID");
  require(net::answer_query(reply, true, evaluate, log, lookups).empty(), "an answer is not answered");
  if ((reply[3] & 0xf) == kFormatError) fail(ErrorCode::kDamaged, "it is malformed");
}

std::string query_for(std::string_view name, char type) {
  std::string message("\x12\x34\1\0\0\1\0\0\0\0\0\0", kHeaderBytes);
  for (size_t dot = 0; !name.empty(); name.remove_prefix(std::min(dot + 1, name.size()))) {
    dot = std::min(name.find('.'), name.size());
    message.append(1, static_cast<char>(dot)).append(name.substr(0, dot));
  }
  return message + std::string{'\0', '\0', type, '\0', '\1'};
}

std::vector<std::string> seeds() {
  constexpr char kAddress = 1, kText = 16, kIpv6Address = 28;
  const std::string label(60, 'n');
  const std::string edns_record("\0\0\x29\x10\0\0\0\0\0\0\0", 11);
  return {query_for(net::layout::kHostName, kAddress), query_for(net::layout::kHostName, kIpv6Address),
          query_for("Example.TEST", kText) + edns_record,
          query_for(fmt::format("{0}.{0}.{0}.{0}.test", label), kAddress)};
}

}  // namespace

std::vector<Target> dns_targets() { return {{"dns", seeds, answer}}; }

}  // namespace aenv::fuzz
