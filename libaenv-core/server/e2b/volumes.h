#pragma once

#include "server/common/http_types.h"
#include "service/client_rules.h"
#include "storage/store/volume.h"

namespace aenv::server {

// This label marks a volume that sandboxes mount read-only, so that several of them can share it.
constexpr const char* kReadOnlyLabel = "api.read-only";

inline bool is_read_only(const store::Volume& volume) { return volume.labels.contains(kReadOnlyLabel); }

// A volume's ID in the protocol is its name. A missing volume is kNotFound.
inline store::Volume load_volume(const store::Store& store, const std::string& name) {
  try {
    store::check_volume_name(name);
  } catch (const Error&) {
    throw store::no_such_volume(name);
  }
  return store::load_volume(store, name);
}

struct VolumeMount {
  std::string name;
  std::string path;
};

// Reads the field volumeMounts. The SDKs send a list, and AgentENV's clients a map.
inline std::vector<VolumeMount> parse_volume_mounts(const JsonFields& fields) {
  constexpr const char* kKey = "volumeMounts";
  std::vector<VolumeMount> mounts;
  if (fields.is_list(kKey)) {
    for (const JsonFields& mount : fields.objects(kKey))
      mounts.push_back({mount.required_text("name"), mount.required_text("path")});
  } else {
    for (const auto& [path, name] : fields.text_map(kKey)) mounts.push_back({name, path});
  }
  return mounts;
}

}  // namespace aenv::server
