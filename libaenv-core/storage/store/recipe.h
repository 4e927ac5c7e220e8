#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "base/deadline.h"
#include "base/digest.h"

namespace aenv::store {

// What a recipe did with the network when a build ran it.
enum class NetworkUse {
  kNone,
  kPartlyDenied,  // the network policy refused some of its connections
  kAllowed,
};

// What brings a guest from a fresh boot to the state that a template holds: an init, a start command and a
// ready check, each of which may be absent. All of it runs in the guest, and none of it names anything on the
// host, so a recipe that was pulled is as harmless as the rest of its image.
//
// A VM and its snapshots keep the recipe of the template that they began as, but without `base`.
struct Recipe {
  std::string init;  // a program or "systemd"
  std::vector<std::string> start;
  std::vector<std::string> ready;
  std::optional<Milliseconds> attempt_timeout;  // of each run of `ready`
  // TCP ports. An image may expose a port that it does not use by default, so if only some of these are
  // listened on, and that stays so for a while, the service counts as ready.
  std::vector<uint16_t> ready_ports;
  std::optional<Milliseconds> timeout;  // for the init to come up, and again for the service to be ready
  // What `start` and `ready` run with. The init gets the variables too.
  std::vector<std::string> env;
  std::string user;
  std::string working_dir;

  NetworkUse network_use = NetworkUse::kNone;
  // Set only in a template, whose memory holds nothing but what this recipe did. It has the top layer of each
  // disk as it was before the recipe ran, by the disk's mount path.
  std::map<std::string, Digest> base;

  [[nodiscard]] bool has_ready_check() const { return !ready.empty() || !ready_ports.empty(); }
  [[nodiscard]] bool runs_nothing() const { return init.empty() && start.empty() && !has_ready_check(); }

  bool operator==(const Recipe&) const = default;
};

void serialize(Codec& codec, Recipe& recipe);

}  // namespace aenv::store
