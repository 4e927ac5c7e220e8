#pragma once

#include "cluster/etcd.h"
#include "storage/store/used_names.h"

// A name such as "cafe" could also be the start of an ID. After the name is removed, a script that still uses
// it must not act on something whose ID starts that way. The cluster therefore remembers such names, as each
// state directory does for its local names.
namespace aenv::cluster {

// Returns the key that remembers a name, or nothing if the name could not be the start of an ID.
inline std::optional<std::string> used_name_key(std::string_view name) {
  const auto digits = store::as_id_prefix(name);
  return digits ? std::optional("used-names/" + *digits) : std::nullopt;
}

// Call this with the transaction that removes the name.
inline void note_name_used(Transaction& transaction, std::string_view name) {
  if (const auto key = used_name_key(name)) transaction.put(*key, "");
}

inline bool was_a_name(Etcd& etcd, std::string_view digits) {
  const auto key = used_name_key(digits);
  return key && etcd.get(*key);
}

}  // namespace aenv::cluster
