#include "vm/model/messages.h"

namespace aenv::vm {

void serialize(Codec& codec, CaptureReply& reply) {
  codec.required("checkpoint", reply.checkpoint);
  codec.required("pause_ms", reply.pause_ms);
  codec.optional("digests", reply.digests);
  codec.optional("steps", reply.steps);
}

void serialize(Codec& codec, Capture& request) {
  codec.required("workspace", request.workspace);
  codec.required("sync", request.sync_guest);
  codec.defaulted("publish", request.will_publish);
}

void serialize(Codec& codec, CutDisks& request) { codec.required("created_by", request.created_by); }

void serialize(Codec& codec, NotePublished& request) { codec.required("checkpoint", request.checkpoint); }

void serialize(Codec& codec, Pause& request) { codec.required("asleep", request.asleep); }

void serialize(Codec& codec, ChangeLifetime& request) { codec.defaulted("change", request.change); }

void serialize(Codec& codec, ChangePolicy& request) { codec.required("change", request.change); }

void serialize(Codec& codec, SetHookEnvironment& request) {
  codec.required("environment", request.environment);
}

void serialize(Codec& codec, Adopt& request) {
  codec.required("name", request.name);
  codec.required("created", request.created);
  codec.required("labels", request.labels);
  codec.required("lifetime", request.lifetime);
  serialize_kept(codec, request.kept);
  codec.optional("access", request.access);
  codec.optional("replaces", request.replaces);
}

void serialize(Codec& codec, Amend& request) { codec.required("amendment", request.amendment); }

std::string name_of_request(const Document& request) {
  return request.as<Named<NoReply>>("the request").name;
}

}  // namespace aenv::vm
