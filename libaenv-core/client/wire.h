#pragma once

#include "base/json.h"
#include "vm/ops/start.h"
#include "vm/ops/stats.h"
#include "storage/store/removal.h"

// The documents that commands and nodes exchange. Whatever a node decodes is checked as a command line is.
namespace aenv::client {

// The field as a whole number in that range, unless it is absent or null.
std::optional<uint64_t> number_field(const Json& object, const char* key, uint64_t min, uint64_t max);
std::optional<Milliseconds> duration_field(const Json& object, const char* key);
// A name for a VM, an image or a snapshot.
std::optional<std::string> name_field(const Json& object, const char* key);

// A VM without its layers.
Json encode_vm(const vm::VmRecord& vm);
vm::VmRecord decode_vm(const Json& json);
vm::VmId decode_vm_id(const Json& json);

Json encode_stats(const vm::VmStats& stats);
vm::VmStats decode_stats(const Json& json);

Json encode_entry(const store::Entry& entry);
store::Entry decode_entry(const Json& json);

Json encode_removal(const store::Removal& removal);
store::Removal decode_removal(const Json& json);

vm::LifetimeChange decode_lifetime(const Json& json);

Json encode_network(const vm::NetworkRequest& request);
vm::NetworkRequest decode_network(const Json& json);

// Finds the source of a drive by its ID.
using EntryFinder = std::function<store::Entry(const store::RecordId&)>;
// All but the count.
Json encode_start(const vm::StartOptions& options);
vm::StartOptions decode_start(const Json& json, const EntryFinder& find_entry);

}  // namespace aenv::client
