#include "server/gateway/view.h"

#include <malloc.h>

#include "base/text.h"
#include "cluster/index.h"

namespace aenv::gateway {
namespace {

uint64_t number_of(const vm::VmId& id) { return parse_unsigned(id.text(), 16).value_or(0); }

}  // namespace

void ClusterView::Table::apply(const cluster::KeyValue& change) {
  const auto id = cluster::sandbox_in(change.key);
  if (!id) return;
  std::optional<cluster::NodeName> former;
  if (const auto old = rows.extract(number_of(*id))) {
    const Row& row = old.mapped();
    former = row.node->first;
    row.node->second.stored -= row.stored ? 1 : 0;
    if (--row.node->second.all == 0) nodes.erase(row.node);
  }
  if (change.modified == cluster::Revision{}) return;
  try {
    const Owner owner = Owner::of(cluster::Binding::decode(change));
    if (former && *former != owner.node) last_arrivals[owner.node] = Clock::now();
    const auto node = nodes.try_emplace(owner.node).first;
    ++node->second.all;
    node->second.stored += owner.stored ? 1 : 0;
    rows[number_of(*id)] = {node, owner.stored, owner.was_stored};
  } catch (const Error&) {
    // The binding is damaged. A request for that sandbox reads it from etcd, and gets the error.
  }
}

void ClusterView::Templates::apply(const cluster::KeyValue& change) {
  const bool exists = change.modified != cluster::Revision{};
  if (change.key.starts_with(cluster::kNamesPrefix)) {
    const std::string name = change.key.substr(cluster::kNamesPrefix.size());
    names.erase(name);
    if (exists) names[name] = change.value;
  } else if (change.key.starts_with(cluster::kRecordsPrefix)) {
    const std::string id = change.key.substr(cluster::kRecordsPrefix.size());
    requirements.erase(id);
    try {
      if (exists) requirements[id] = cluster::Requirements::of(cluster::Published::decode(change).record);
    } catch (const Error&) {
      // The entry is damaged, so the template's sandboxes are placed by load alone.
    }
  }
}

template <typename Part>
cluster::Mirror::Follower ClusterView::follower_for(Part& part) {
  return {[this, &part](std::vector<cluster::KeyValue> pairs) {
            Part fresh;
            for (const cluster::KeyValue& pair : std::exchange(pairs, {})) fresh.apply(pair);
            {
              const std::lock_guard lock(mutex_);
              std::swap(part, fresh);
            }
            // The listing from etcd was many times larger than `part`, so return the freed memory to the
            // system.
            ::malloc_trim(0);
          },
          [this, &part](const cluster::KeyValue& change) {
            const std::lock_guard lock(mutex_);
            part.apply(change);
          }};
}

ClusterView::ClusterView(cluster::Etcd& etcd, cluster::NodeClients& clients, Progress& log)
    : clients_(clients),
      mirrors_{{{etcd,
                 cluster::kNodesPrefix,
                 {[this](const std::vector<cluster::KeyValue>& pairs) {
                    cluster::Members fresh;
                    for (const cluster::KeyValue& pair : pairs) cluster::apply(fresh, pair);
                    set_members(std::move(fresh));
                  },
                  [this](const cluster::KeyValue& change) {
                    cluster::Members next = *members();
                    cluster::apply(next, change);
                    set_members(std::move(next));
                  }},
                 log},
                {etcd, std::string(cluster::kBindingsPrefix), follower_for(table_), log},
                {etcd, std::string(cluster::kIndexPrefix), follower_for(templates_), log}}} {}

void ClusterView::set_members(cluster::Members members) {
  auto next = std::make_shared<const cluster::Members>(std::move(members));
  if (next->size() < this->members()->size()) clients_.keep_only(*next);
  const std::lock_guard lock(mutex_);
  members_.swap(next);
}

bool ClusterView::is_filled() const { return std::ranges::all_of(mirrors_, &cluster::Mirror::is_filled); }

bool ClusterView::is_current() const { return std::ranges::all_of(mirrors_, &cluster::Mirror::is_current); }

std::shared_ptr<const cluster::Members> ClusterView::members() const {
  const std::shared_lock lock(mutex_);
  return members_;
}

std::optional<Owner> ClusterView::find(const vm::VmId& id) const {
  const std::shared_lock lock(mutex_);
  const auto found = table_.rows.find(number_of(id));
  if (found == table_.rows.end()) return std::nullopt;
  return Owner{found->second.node->first, found->second.stored, found->second.was_stored};
}

size_t ClusterView::sandbox_count() const {
  const std::shared_lock lock(mutex_);
  return table_.rows.size();
}

std::vector<std::string> ClusterView::sandbox_ids() const {
  const std::shared_lock lock(mutex_);
  std::vector<std::string> ids;
  for (const auto& [number, row] : table_.rows) ids.push_back(fmt::format("{:016x}", number));
  return ids;
}

std::vector<cluster::NodeName> ClusterView::nodes_with_stored() const {
  const std::shared_lock lock(mutex_);
  std::vector<cluster::NodeName> names;
  for (const auto& [name, tally] : table_.nodes) {
    if (tally.stored > 0) names.push_back(name);
  }
  return names;
}

std::vector<cluster::NodeName> ClusterView::nodes_with_unstored() const {
  const std::shared_lock lock(mutex_);
  std::vector<cluster::NodeName> names;
  for (const auto& [name, tally] : table_.nodes) {
    if (tally.all > tally.stored) names.push_back(name);
  }
  return names;
}

bool ClusterView::has_gained_since(const cluster::NodeName& node, Clock::time_point time) const {
  const std::shared_lock lock(mutex_);
  const auto arrival = table_.last_arrivals.find(node);
  return (arrival == table_.last_arrivals.end() ? table_.filled_at : arrival->second) >= time;
}

std::optional<cluster::Requirements> ClusterView::requirements_of(const std::string& word) const {
  constexpr std::string_view kDefaultTag = ":default";
  const std::shared_lock lock(mutex_);
  auto named = templates_.names.find(word);
  if (named == templates_.names.end() && word.ends_with(kDefaultTag))
    named = templates_.names.find(word.substr(0, word.size() - kDefaultTag.size()));
  const auto found = templates_.requirements.find(named == templates_.names.end() ? word : named->second);
  return found == templates_.requirements.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace aenv::gateway
