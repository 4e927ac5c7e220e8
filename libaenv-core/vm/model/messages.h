#pragma once

// The requests that a supervisor answers on its VM's control socket, one to a connection.
//
// A supervisor runs on through an upgrade of aenv, so callers and supervisors of different releases meet.
// Names never change, and a new field must be one that the other side can do without. To add a request, write
// its struct here, and its handler in supervisor/supervisor.cc.

#include "base/codec.h"
#include "base/environment.h"
#include "base/timeline.h"
#include "vm/model/amendment.h"
#include "vm/model/policy_change.h"
#include "vm/model/record.h"

namespace aenv::vm {

// The descriptors that a supervisor is started with: a socket to the command that starts it, and the VM's
// lock.
enum { kStarterFd = 3, kVmLockFd = 4 };

// The reply of a request that only succeeds or fails.
struct NoReply {};

struct CaptureReply {
  Checkpoint checkpoint;
  double pause_ms = 0;
  std::map<std::string, Digest> digests;  // for the new layers that are already hashed, by file name
  std::vector<Timeline::Step> steps;
};

// Captures the guest's memory and disks at one instant, and links the unpublished layers into the caller's
// workspace.
struct Capture {
  static constexpr const char* kName = "capture";
  using Reply = CaptureReply;

  std::string workspace;  // the name of its folder
  bool sync_guest = false;
  bool will_publish = false;  // if set, the new memory layer is hashed while it is written
};

// Seals the disks alone, and reads none of the guest's memory.
struct CutDisks {
  static constexpr const char* kName = "cut-disks";
  using Reply = Checkpoint;

  std::string created_by;
};

// Says that a captured checkpoint has been published as a snapshot, which is now the `parent` of the VM's
// checkpoint.
struct NotePublished {
  static constexpr const char* kName = "published";
  using Reply = NoReply;

  Checkpoint checkpoint;
};

struct Pause {
  static constexpr const char* kName = "pause";
  using Reply = NoReply;

  bool asleep = false;  // pause as if the VM were idle, so that it wakes when it is used
};

struct ChangeLifetime {
  static constexpr const char* kName = "lifetime";
  using Reply = NoReply;

  LifetimeChange change;
};

struct ChangePolicy {
  static constexpr const char* kName = "policy";
  using Reply = NoReply;

  PolicyChange change;
};

struct Amend {
  static constexpr const char* kName = "amend";
  using Reply = NoReply;

  Amendment amendment;
};

// Ends the VM that this one `replaces`, and takes its place.
struct Replace {
  static constexpr const char* kName = "replace";
  using Reply = NoReply;
};

// Gives the environment for the stop hooks. It may hold secrets, so the supervisor keeps it in memory only.
struct SetHookEnvironment {
  static constexpr const char* kName = "hook-environment";
  using Reply = NoReply;

  Environment environment;
};

// Fails if the VM has failed, even if the supervisor had not noticed yet.
struct CheckHealth {
  static constexpr const char* kName = "check";
  using Reply = NoReply;
};

// Takes a member out of its pool, and makes the caller its owner. The reply is false if another caller came
// first.
struct Adopt {
  static constexpr const char* kName = "adopt";
  using Reply = bool;

  std::string name;
  std::string created;
  store::Labels labels;
  Lifetime lifetime;
  VmSpec kept;
  std::optional<std::vector<std::string>> access;  // as in LaunchPlan
  std::optional<Replaced> replaces;
};

// Removes a member of a pool, unless it has just been taken.
struct Retire {
  static constexpr const char* kName = "retire";
  using Reply = NoReply;
};

void serialize(Codec& codec, CaptureReply& reply);
void serialize(Codec& codec, Capture& request);
void serialize(Codec& codec, CutDisks& request);
void serialize(Codec& codec, NotePublished& request);
void serialize(Codec& codec, Pause& request);
void serialize(Codec& codec, ChangeLifetime& request);
void serialize(Codec& codec, ChangePolicy& request);
void serialize(Codec& codec, SetHookEnvironment& request);
void serialize(Codec& codec, Adopt& request);
void serialize(Codec& codec, Amend& request);
inline void serialize(Codec& /*codec*/, Replace& /*request*/) {}
inline void serialize(Codec& /*codec*/, NoReply& /*reply*/) {}
inline void serialize(Codec& /*codec*/, CheckHealth& /*request*/) {}
inline void serialize(Codec& /*codec*/, Retire& /*request*/) {}

// A request as it is sent: its own fields, and its name in the field "do".
template <typename Request>
struct Named {
  std::string name;
  Request request;
};

template <typename Request>
void serialize(Codec& codec, Named<Request>& named) {
  codec.required("do", named.name);
  serialize(codec, named.request);
}

template <typename Request>
Document encode_request(Request request) {
  return Document::of(Named<Request>{Request::kName, std::move(request)});
}

std::string name_of_request(const Document& request);

}  // namespace aenv::vm
