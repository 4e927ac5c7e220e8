#include "net/resolver.h"

#include <netdb.h>
#include <resolv.h>

#include <memory>

#include "base/error.h"
#include "net/layout.h"
#include "net/reader.h"

namespace aenv::net {
namespace {

constexpr size_t kAnswerFlag = 0x8000, kOpcodeBits = 0x7800, kTruncatedFlag = 0x200, kRecursionFlags = 0x180;
constexpr size_t kPointerToQuestion = 0xc000 | NS_HFIXEDSZ;
constexpr size_t kHttpsType = 65;
constexpr size_t kTimeToLiveSeconds = 30;
constexpr size_t kMaxAddresses = 64;

struct Query {
  std::string_view id;
  std::string_view question;  // echoed unchanged, for clients that vary the case of its letters
  std::optional<std::string> name;
  size_t type = 0;
};

std::string reply(const Query& query, size_t code, const std::vector<Address>& addresses = {}) {
  std::string message(query.id);
  put_number(message, kAnswerFlag | kRecursionFlags | code, 2);
  put_number(message, query.question.empty() ? 0 : 1, 2);
  put_number(message, addresses.size(), 2);
  put_number(message, 0, 4);
  message += query.question;
  for (const Address& address : addresses) {
    for (const size_t field : {kPointerToQuestion, size_t{ns_t_a}, size_t{ns_c_in}})
      put_number(message, field, 2);
    put_number(message, kTimeToLiveSeconds, 4);
    put_number(message, NS_INADDRSZ, 2);
    put_number(message, address.v4_number(), NS_INADDRSZ);
  }
  return message;
}

// Returns the error of getaddrinfo.
int look_up(const std::string& name, int family, std::vector<Address>& addresses) {
  const addrinfo hints{.ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(name.c_str(), nullptr, &hints, &found)) return error;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  for (; found != nullptr && addresses.size() < kMaxAddresses; found = found->ai_next)
    addresses.push_back(Endpoint::of(found->ai_addr).address);
  return 0;
}

std::string reply_with_addresses(const Query& query, const std::string& name, Lookups& lookups) {
  std::vector<Address> addresses;
  const int error = look_up(name, AF_INET, addresses);
  lookups.add(name, addresses);
  if (error == 0 || error == EAI_NODATA || error == EAI_ADDRFAMILY)
    return reply(query, ns_r_noerror, addresses);
  return reply(query, error == EAI_NONAME ? ns_r_nxdomain : ns_r_servfail);
}

std::string forward_query(const Query& query, const std::string& name) {
  struct __res_state state {};
  if (::res_ninit(&state) != 0) return reply(query, ns_r_servfail);
  const ScopeExit close([&] { ::res_nclose(&state); });
  std::array<unsigned char, NS_PACKETSZ> ours{};
  std::string answer(NS_MAXMSG, '\0');
  int length = ::res_nmkquery(&state, ns_o_query, name.c_str(), ns_c_in, static_cast<int>(query.type),
                              nullptr, 0, nullptr, ours.data(), NS_PACKETSZ);
  if (length > 0)
    length =
        ::res_nsend(&state, ours.data(), length, reinterpret_cast<unsigned char*>(answer.data()), NS_MAXMSG);
  if (length < static_cast<int>(NS_HFIXEDSZ + query.question.size())) return reply(query, ns_r_servfail);
  answer.resize(static_cast<size_t>(length));
  return answer.replace(0, query.id.size(), query.id)
      .replace(NS_HFIXEDSZ, query.question.size(), query.question);
}

// The names that every policy lets the guest look up, and that the host's resolver is never asked for.
std::optional<Address> own_address_of(std::string_view name, std::span<const LinkAddress> links) {
  if (name == layout::kHostName) return layout::kGateway;
  for (const LinkAddress& link : links) {
    if (link.name == name) return link.address;
  }
  return std::nullopt;
}

std::string answer_of(const Query& query, const PolicyEvaluator& evaluator, DenialLog& log, Lookups& lookups,
                      std::span<const LinkAddress> links) {
  if (!query.name) return reply(query, ns_r_nxdomain);
  const std::string& name = *query.name;
  if (const auto address = own_address_of(name, links))
    return query.type == ns_t_a ? reply(query, ns_r_noerror, {*address}) : reply(query, ns_r_noerror);
  if (!evaluator.may_resolve(name)) {
    log.add({"dns", std::nullopt, name});
    // Programs give up at once on NXDOMAIN, whereas they would retry after REFUSED.
    return reply(query, ns_r_nxdomain);
  }
  // These two types get an empty answer. A guest has no IPv6, and an HTTPS record could let it use Encrypted
  // ClientHello, which hides the server's name from the proxy.
  if (query.type == ns_t_aaaa || query.type == kHttpsType) return reply(query, ns_r_noerror);
  return query.type == ns_t_a ? reply_with_addresses(query, name, lookups) : forward_query(query, name);
}

}  // namespace

std::string answer_query(std::string_view message, bool over_udp, const PolicyEvaluator& evaluator,
                         DenialLog& log, Lookups& lookups, std::span<const LinkAddress> links) {
  FieldReader reader(message);
  Query query{.id = reader.take(2)};
  const size_t flags = reader.number(2);
  const size_t questions = reader.number(2);
  reader.take(6);
  if (!reader.ok() || (flags & kAnswerFlag) != 0) return {};

  std::string name;
  bool plain = true;
  for (std::string_view label; !(label = reader.counted(1)).empty();) {
    plain = plain && label.find('.') == std::string_view::npos;
    name.append(label).push_back('.');
  }
  query.type = reader.number(2);
  const size_t network_class = reader.number(2);
  if (!reader.ok() || questions != 1 || name.size() >= NS_MAXCDNAME) return reply(query, ns_r_formerr);
  query.question = message.substr(NS_HFIXEDSZ, message.size() - NS_HFIXEDSZ - reader.left());
  if ((flags & kOpcodeBits) != 0 || network_class != ns_c_in) return reply(query, ns_r_notimpl);
  if (plain) query.name = canonical_name(name);

  const std::string answer = answer_of(query, evaluator, log, lookups, links);
  return over_udp && answer.size() > NS_PACKETSZ ? reply(query, kTruncatedFlag) : answer;
}

std::vector<Address> addresses_of(const std::string& name) {
  std::vector<Address> addresses;
  look_up(name, AF_UNSPEC, addresses);
  return addresses;
}

}  // namespace aenv::net
