#include "cli/tree.h"

#include "base/text.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/vm_options.h"
#include "subcommands.h"

namespace aenv::vm_command {
namespace {

// The nodes are the VMs, the images and snapshots that they began as, and parents that have been removed.
// Each is known by its ID.
class Forest {
 public:
  explicit Forest(service::VmService& service) : names_(service.list_names()) {
    cli::TerminalProgress progress;
    std::vector<service::VmInfo> vms = service.list_vms(service::Listing::kAfterCleanUp, progress);
    std::erase_if(vms, [](const service::VmInfo& vm) { return !vm.pool.empty(); });
    for (const service::VmInfo& vm : vms) vms_[vm.id.text()] = vm;
    for (const service::VmInfo& vm : vms) {
      std::string node = vm.id.text();
      const std::string& parent = vm.service_of.empty() ? vm.forked_from : vm.service_of;
      if (!parent.empty() && !add_edge(parent, std::exchange(node, parent))) continue;
      if (!parent.empty() && vms_.contains(parent)) continue;
      if (add_edge(vm.source.hex(), node)) roots_.push_back(vm.source.hex());
    }
  }

  [[nodiscard]] const std::vector<std::string>& roots() const { return roots_; }

  void print(const std::string& root) {
    cli::print_tree(
        root, [&](const std::string& node) { return printable(describe(node)); },
        [&](const std::string& node) { return children_[node]; });
  }

 private:
  // Returns whether this is the parent's first child.
  bool add_edge(const std::string& parent, const std::string& child) {
    children_[parent].push_back(child);
    return children_[parent].size() == 1;
  }

  std::string describe(const std::string& node) {
    if (const auto source = Digest::from_hex(node))
      return source->short_hex() + (names_[*source].empty() ? "" : " " + join(names_[*source], ","));
    const auto found = vms_.find(node);
    if (found == vms_.end()) return node + " (removed)";
    const service::VmInfo& vm = found->second;
    std::string text =
        fmt::format("{}{}{}  {}", node, vm.name.empty() ? "" : " ", vm.name, to_string(vm.state));
    if (const auto owner = vms_.find(vm.service_of); owner != vms_.end()) {
      for (const vm::Link& link : owner->second.links)
        text += link.vm == node ? "  service " + link.name : "";
    }
    return text;
  }

  store::NamesByRecord names_;
  std::map<std::string, service::VmInfo> vms_;
  std::map<std::string, std::vector<std::string>> children_;  // oldest first
  std::vector<std::string> roots_;
};

int show_vm_tree(const cli::Args& args) {
  Forest forest(args.service());
  for (const std::string& root : args.flag("VM") ? std::vector{cli::vm_of(args).text()} : forest.roots())
    forest.print(root);
  return 0;
}

}  // namespace

cli::Command tree_command() {
  return {
      .name = "tree",
      .summary = "Show which VM was forked from which",
      .example = "aenv-vm tree",
      .operands = {{"VM", "only this VM and what came from it", cli::Arity::kOptional, cli::complete_vms()}},
      .run = show_vm_tree};
}

}  // namespace aenv::vm_command
