#include "service/wire.h"

namespace aenv::service {

void serialize(Codec& codec, WorkReply& reply) {
  codec.defaulted("result", reply.result);
  codec.optional("warnings", reply.warnings);
}

void serialize(Codec& codec, ErrorReply& reply) {
  codec.defaulted("code", reply.status);
  codec.required("message", reply.message);
  codec.optional("error", reply.code_name);
}

void serialize(Codec& codec, StartBody& body) {
  codec.optional("source", body.source);
  codec.defaulted("spec", body.spec);
  codec.defaulted("count", body.count);
  codec.defaulted("hold_ms", body.hold);
}

void serialize(Codec& codec, ForkPoint& point) {
  codec.required("snapshot", point.snapshot);
  codec.required("inheritable", point.inheritable);
}

void serialize(Codec& codec, MakeRecordBody& body) {
  codec.optional("name", body.name);
  codec.optional("sync", body.sync_guest);
  codec.optional("path", body.mount_path);
  codec.optional("secret_values", body.secret_values);
  codec.optional("source", body.source);
}

void serialize(Codec& codec, MeasureBody& body) { codec.defaulted("interval_ms", body.interval); }

void serialize(Codec& codec, PullRequest& request) {
  codec.required("source", request.source);
  codec.optional("name", request.name);
  codec.defaulted("refresh", request.refresh);
  codec.optional("eager", request.eager);
  codec.optional("platform", request.platform);
  codec.optional("size", request.disk_size);
}

void serialize(Codec& codec, Records& records) {
  codec.required("entries", records.entries);
  codec.required("problems", records.problems);
}

}  // namespace aenv::service
