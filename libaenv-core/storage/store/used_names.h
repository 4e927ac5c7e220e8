#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "storage/store/store.h"

// A name such as "cafe" or "1234" could be the start of an ID. Once the name is gone, a script that still
// uses it must not act on whatever has such an ID. So these names are remembered for good, for records, VMs
// and kernels together, since one word may be looked up as any of them.
namespace aenv::store {

// The name in lower case, if an ID could begin with it by chance. Only such a name is remembered.
std::optional<std::string> as_id_prefix(std::string_view name);

// Durably remembers a name that could be the start of an ID. Call this before the name takes effect.
void note_name_used(const Store& store, std::string_view name);
// Like note_name_used. Call this before a name is removed, since release 9e763e8 set names without noting
// them. A full disk is ignored.
void try_note_name_used(const Store& store, std::string_view name);

// Whether a word, in any letter case, is looked up as the start of an ID.
bool stands_for_id(const Store& store, std::string_view word);

}  // namespace aenv::store
