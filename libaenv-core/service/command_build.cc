#include "service/command_build.h"

#include "server/native/request.h"
#include "server/e2b/templates.h"
#include "base/text.h"
#include "build/bases.h"
#include "build/outline.h"
#include "storage/store/versions.h"

namespace aenv::server {
namespace {

store::Entry find_base(Node& node, build::Site& site, const std::string& word, const std::string& platform) {
  check_source(word);
  const std::string bare(build::without_usual_tag(word));
  std::optional<store::RecordId> id;
  if (word != "scratch" && bare != site.spec.name && bare != site.options.image_name) {
    id = node.catalog->find_name(word);
    if (!id) id = node.catalog->find_name(bare);
    if (!id && build::is_record_id(word)) id = node.catalog->find(word);
  }
  return build::find_base(site, id ? node.catalog->load(*id).id.hex() : word, platform);
}

// Tells the context what the step will read.
void announce_sources(const build::Step& step, ClientContext& context) {
  const auto announce = [&](const build::FileSource& files) {
    if (files.stage) return;
    for (const build::Item& item : build::select(context, files.selector)) context.announce(item.node);
  };
  if (const auto* copy = std::get_if<build::CopyStep>(&step.action)) {
    announce(copy->files);
  } else if (const auto* run = std::get_if<build::RunStep>(&step.action)) {
    for (const build::Mount& mount : run->mounts) announce(mount.files);
  }
}

class CatalogNames final : public store::NameTable {
 public:
  explicit CatalogNames(Catalog& catalog) : catalog_(catalog) {}

  std::optional<store::RecordId> find(const std::string& name) override { return catalog_.find_name(name); }
  std::map<std::string, store::RecordId> find_all(const std::string& prefix) override {
    std::map<std::string, store::RecordId> found;
    for (const auto& [id, names] : catalog_.names()) {
      for (const std::string& name : names) {
        if (name.starts_with(prefix)) found[name.substr(prefix.size())] = id;
      }
    }
    return found;
  }
  bool has_record(const store::RecordId& id) override { return catalog_.record(id).has_value(); }
  void set(const std::string& name, const store::RecordId& id) override { catalog_.publish(id, {name}); }
  void remove(const std::string& name) override {
    if (const auto id = find(name)) catalog_.remove({{.id = *id, .names = {name}, .record = false}});
  }

 private:
  Catalog& catalog_;
};

bool move_name(Node& node, const std::string& name, const store::RecordId& id, std::optional<uint32_t> kept,
               Progress& progress) {
  Catalog& catalog = *node.catalog;
  if (catalog.find_name(store::undone_name(name)) == id && catalog.find_name(name).value_or(id) != id) {
    progress.warn(fmt::format("this is the version that was rolled back, so '{}' stays as it is", name));
    return false;
  }
  if (!node.cluster) return store::publish_version(node.store, name, id, kept);
  // The upload may fail, so no name moves before it.
  catalog.publish(id, {});
  CatalogNames names(catalog);
  return store::publish_version(names, name, id, kept);
}

}  // namespace

build::Result build_for_client(Node& node, client::BuildOrder order, const std::string& label,
                               ClientContext& context, build::Observer& observer, Progress& progress) {
  auto& [spec, options] = order;
  build::check_names(spec, options);
  const std::string name = std::exchange(spec.name, label);
  confine_network(node, spec.machine.network);
  if (spec.step_network) confine_network(node, *spec.step_network);
  options.pulling.network = network_for_clients(node);
  options.for_client = true;

  build::Site site(node.store, node.settings, spec, options, observer, progress);
  const build::Plan plan =
      build::plan_build(site, &context, [&](const std::string& word, const std::string& platform) {
        return find_base(node, site, word, platform);
      });
  for (const build::Stage& stage : plan.stages) {
    for (const build::Step& step : stage.steps)
      with_context(step.place, [&] { announce_sources(step, context); });
  }

  build::Result result = build::carry_out(site, plan, &context);
  progress.begin("publishing", 0, Progress::Unit::kItems);
  node.catalog->publish(result.image, {});
  node.catalog->publish(result.id, {});
  if (!name.empty()) result.name_moved = move_name(node, name, result.id, spec.kept_versions, progress);
  if (!options.image_name.empty()) node.catalog->publish(result.image, {options.image_name});
  return result;
}

}  // namespace aenv::server
