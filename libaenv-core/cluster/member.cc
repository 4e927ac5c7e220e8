#include "cluster/member.h"

#include <sys/utsname.h>

#include "base/random.h"
#include "base/text.h"
#include "vmm/host/host.h"

namespace aenv::cluster {

namespace {

constexpr size_t kMaxNameBytes = 63;
constexpr size_t kMarkDigits = 8;
constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyz0123456789-_.";

std::string format_marks(const std::vector<LayerMark>& marks) {
  std::string text;
  for (const LayerMark mark : marks) text += fmt::format("{:08x}", static_cast<uint32_t>(mark));
  return text;
}

std::vector<LayerMark> parse_marks(std::string_view text) {
  std::vector<LayerMark> marks;
  for (size_t at = 0; at < text.size(); at += kMarkDigits)
    marks.push_back(static_cast<LayerMark>(parse_unsigned(text.substr(at, kMarkDigits), 16).value_or(0)));
  return marks;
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
  return std::ranges::any_of(info.platforms, [&](const NodePlatform& own) {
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

std::string node_info_key(const NodeName& name) { return kNodesPrefix + name.text() + "/about"; }

std::string load_key(const NodeName& name) { return kNodesPrefix + name.text() + "/load"; }

void serialize(Codec& codec, NodeName& name) {
  codec.as_text(name, std::mem_fn(&NodeName::text),
                [](const std::string& text) { return NodeName::parse(text).value_or(NodeName()); });
}

static void serialize(Codec& codec, NodePlatform& platform) {
  codec.required("vmm", platform.vmm);
  codec.required("version", platform.version);
  codec.required("accel", platform.accel);
  codec.required("cpu_features", platform.cpu_features);
  codec.defaulted("architecture", platform.architecture);
  codec.defaulted("host_cpu", platform.host_cpu);
  codec.defaulted("host_kernel", platform.host_kernel);
}

void serialize(Codec& codec, NodeInfo& info) {
  std::string url = codec.is_reading() ? "" : info.url.text();
  std::string marks = format_marks(info.layers);
  codec.required("url", url);
  codec.required("cpus", info.cpus);
  codec.required("memory_bytes", info.memory_bytes);
  codec.required("most_promised_bytes", info.max_promised_bytes);
  codec.optional("most_sandboxes", info.max_sandboxes);
  codec.required("platforms", info.platforms);
  codec.required("layers", marks);
  if (!codec.is_reading()) return;
  info.url = http::Url::parse(url);
  info.layers = parse_marks(marks);
}

void serialize(Codec& codec, Load& load) {
  codec.required("sandboxes", load.sandboxes);
  codec.required("promised_bytes", load.promised_bytes);
  codec.required("short_of_memory", load.short_of_memory);
  codec.required("draining", load.draining);
}

void apply(Members& members, const KeyValue& change) {
  const std::vector<std::string_view> pieces = split(change.key, '/');
  const auto name = pieces.size() == 3 ? NodeName::parse(pieces[1]) : std::nullopt;
  if (!name || (change.key != node_info_key(*name) && change.key != load_key(*name))) return;
  const auto old = find_member(members, *name);
  const auto place = old ? members.erase(place_of(members, *name)) : place_of(members, *name);
  // A node writes its info before its load, and both keys are deleted together.
  const bool is_info = change.key == node_info_key(*name);
  if (change.modified == Revision{} || (!old && !is_info)) return;
  try {
    Member member = old ? *old : Member{*name};
    if (is_info) {
      member.info = from_json_text<NodeInfo>(change.value, change.key);
    } else {
      member.load = from_json_text<Load>(change.value, change.key);
    }
    members.insert(place, std::make_shared<const Member>(std::move(member)));
  } catch (const std::exception&) {
    // A node whose value cannot be parsed stays out of the list.
  }
}

// Placement asks this for each layer on each node. Marks are spread evenly, so the search starts where the
// mark would be expected, which touches less memory than a binary search.
bool Member::holds(LayerMark layer) const {
  const std::vector<LayerMark>& marks = info.layers;
  if (marks.empty()) return false;
  size_t at = static_cast<uint64_t>(layer) * marks.size() >> 32;
  while (at > 0 && marks[at] > layer) --at;
  while (at + 1 < marks.size() && marks[at] < layer) ++at;
  return marks[at] == layer;
}

}  // namespace aenv::cluster
