#include "cluster/member.h"

#include <sys/utsname.h>

#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "vmm/cpu.h"
#include "vmm/host.h"

namespace aenv::cluster {

void to_json(Json& json, const NodePlatform& platform) {
  json = {{"vmm", platform.vmm},
          {"version", platform.version},
          {"accel", platform.accel},
          {"cpu_features", platform.cpu_features},
          {"architecture", platform.architecture},
          {"host_cpu", platform.host_cpu},
          {"host_kernel", platform.host_kernel}};
}

void from_json(const Json& json, NodePlatform& platform) {
  platform = {json.at("vmm"),
              json.at("version"),
              json.at("accel"),
              json.at("cpu_features").get<std::vector<std::string>>(),
              json.value("architecture", ""),
              json.value("host_cpu", ""),
              json.value("host_kernel", "")};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Load, sandboxes, promised_bytes, short_of_memory, draining)

namespace {

constexpr size_t kMaxNameBytes = 63;
constexpr size_t kMarkDigits = 8;
constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyz0123456789-_.";

NodeInfo decode_about(const Json& json) {
  NodeInfo about{.url = http::Url::parse(json.at("url").get<std::string>()),
              .cpus = json.at("cpus"),
              .memory_bytes = json.at("memory_bytes"),
              .max_promised_bytes = json.at("most_promised_bytes"),
              .max_sandboxes = optional_field<uint64_t>(json, "most_sandboxes"),
              .platforms = json.at("platforms")};
  const std::string marks = json.at("layers");
  for (size_t at = 0; at < marks.size(); at += kMarkDigits)
    about.layers.push_back(
        static_cast<LayerMark>(parse_unsigned(marks.substr(at, kMarkDigits), 16).value_or(0)));
  return about;
}

Members::const_iterator place_of(const Members& members, const NodeName& name) {
  return std::ranges::lower_bound(members, name, {},
                                  [](const auto& member) -> const NodeName& { return member->name; });
}

}  // namespace

std::optional<NodeName> NodeName::parse(std::string_view text) {
  if (text.empty() || text.size() > kMaxNameBytes ||
      text.find_first_not_of(kNameLetters) != std::string_view::npos)
    return std::nullopt;
  NodeName name;
  name.text_ = text;
  return name;
}

NodeName NodeName::invent() {
  utsname host{};
  ::uname(&host);
  const std::string own = to_lower(split(host.nodename, '.').front().substr(0, 50));
  return parse((parse(own) ? own : "node") + "-" + random_hex(8)).value();
}

LayerMark mark_of(const Digest& layer) {
  uint32_t number = 0;
  for (size_t i = 0; i < sizeof number; ++i)
    number = number << 8 | std::to_integer<uint32_t>(layer.bytes()[i]);
  return LayerMark{number};
}

bool Member::can_run(const store::Machine& machine) const {
  return std::ranges::any_of(about.platforms, [&](const NodePlatform& own) {
    return own.vmm == machine.vmm && own.accel == machine.accel &&
           !vmm::why_not_restorable(machine, {.architecture = own.architecture,
                                              .vmm_version = own.version,
                                              .cpu_features = own.cpu_features,
                                              .host_cpu = own.host_cpu,
                                              .host_kernel = own.host_kernel});
  });
}

std::shared_ptr<const Member> find_member(const Members& members, const NodeName& name) {
  const auto found = place_of(members, name);
  return found != members.end() && (*found)->name == name ? *found : nullptr;
}

std::string about_key(const NodeName& name) { return kNodesPrefix + name.text() + "/about"; }

std::string load_key(const NodeName& name) { return kNodesPrefix + name.text() + "/load"; }

std::string encode(const NodeInfo& about) {
  std::string marks;
  for (const LayerMark mark : about.layers) marks += fmt::format("{:08x}", static_cast<uint32_t>(mark));
  Json json{{"url", about.url.text()},
            {"cpus", about.cpus},
            {"memory_bytes", about.memory_bytes},
            {"most_promised_bytes", about.max_promised_bytes},
            {"platforms", about.platforms},
            {"layers", marks}};
  if (about.max_sandboxes) json["most_sandboxes"] = *about.max_sandboxes;
  return dump_json(json);
}

std::string encode(const Load& load) { return dump_json(load); }

void apply(Members& members, const KeyValue& change) {
  const std::vector<std::string_view> pieces = split(change.key, '/');
  const auto name = pieces.size() == 3 ? NodeName::parse(pieces[1]) : std::nullopt;
  if (!name || (change.key != about_key(*name) && change.key != load_key(*name))) return;
  const auto old = find_member(members, *name);
  const auto place = old ? members.erase(place_of(members, *name)) : place_of(members, *name);
  // Its two keys come in this order, and go together.
  const bool is_about = change.key == about_key(*name);
  if (change.modified == Revision{} || (!old && !is_about)) return;
  try {
    Member member = old ? *old : Member{*name};
    const Json json = Json::parse(change.value);
    if (is_about) {
      member.about = decode_about(json);
    } else {
      member.load = json;
    }
    members.insert(place, std::make_shared<const Member>(std::move(member)));
  } catch (const std::exception&) {
    // It is left out.
  }
}

}  // namespace aenv::cluster
