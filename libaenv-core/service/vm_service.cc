#include "service/vm_service.h"

#include "base/id_prefix.h"

namespace aenv::service {

vm::VmId VmService::resolve_vm(const std::string& word) {
  const auto id = find_vm(word);
  if (!id) throw vm::no_such_vm(word);
  return *id;
}

vm::Guest VmService::reach(const vm::VmId& id) {
  const VmInfo info = describe_vm(id);
  return {id, info.label(), info.defaults, connector_for(id)};
}

store::Entry VmService::resolve(const std::string& ref) {
  auto entry = look_up(ref, Lookup::kRef);
  if (!entry) throw store::no_such_ref(ref);
  return std::move(*entry);
}

Source VmService::choose_source(const std::string& word, const std::optional<vm::VmId>& vm,
                                std::optional<store::Entry> entry) {
  if (vm && entry) {
    fail(ErrorCode::kUsage, "'{}' is ambiguous: VM {}, or image or snapshot {}; give the ID", word,
         vm->text(), entry->id.short_hex());
  }
  if (vm) return *vm;
  if (entry) return std::move(*entry);
  fail(ErrorCode::kNotFound, "no VM, image or snapshot '{}'; `aenv-vm ls` and `aenv-store ls` list them{}",
       word, id_prefix_hint(word));
}

}  // namespace aenv::service
