#include "service/build_messages.h"

#include "storage/store/versions.h"

namespace aenv::build {

static void serialize(Codec& codec, Keyword& keyword) {
  codec.as_text(
      keyword, [](Keyword value) { return to_string(value); }, parse_keyword);
}

static void serialize(Codec& codec, Flag& flag) {
  codec.required("name", flag.name);
  codec.optional("value", flag.value);
}

static void serialize(Codec& codec, HereDocument& document) {
  codec.required("name", document.name);
  codec.required("content", document.content);
  codec.required("expands", document.expands);
}

static void serialize(Codec& codec, Instruction& instruction) {
  codec.required("keyword", instruction.keyword);
  codec.required("place", instruction.place);
  codec.optional("flags", instruction.flags);
  codec.required("arguments", instruction.arguments);
  codec.optional("documents", instruction.documents);
  codec.optional("stops_at_failure", instruction.stops_at_failure);
}

static void serialize(Codec& codec, Spec& spec) {
  codec.required("instructions", spec.recipe.instructions);
  bool escapes_with_backtick = spec.recipe.escape == '`';
  codec.optional("escapes_with_backtick", escapes_with_backtick);
  codec.optional("name", spec.name);
  codec.optional("keep", spec.kept_versions);
  codec.required("machine", spec.machine);
  codec.optional("step_network", spec.step_network);
  codec.optional("start", spec.service.start);
  codec.optional("start_entrypoint", spec.service.start_entrypoint);
  codec.optional("ready", spec.service.ready);
  codec.optional("ready_port", spec.service.ready_port);
  codec.optional("ready_timeout_ms", spec.service.ready_timeout);
  if (!codec.is_reading()) return;
  spec.recipe.escape = escapes_with_backtick ? '`' : '\\';
  if (spec.kept_versions) store::parse_kept_versions(std::to_string(*spec.kept_versions));
}

static void serialize(Codec& codec, Options& options) {
  codec.optional("arguments", options.arguments);
  codec.optional("secrets", options.secrets);
  codec.optional("target", options.target);
  codec.optional("image", options.image_name);
  codec.required("snapshot", options.snapshot);
  codec.optional("pull", options.pull);
  codec.optional("max_age_ms", options.max_age);
  codec.optional("keep_failed", options.keep_failed);
  // The two hosts' clocks may differ, so the deadline is sent as the time that is left.
  std::optional<Milliseconds> timeout;
  if (options.deadline != Deadline::never()) timeout.emplace(options.deadline.poll_timeout_ms());
  codec.optional("timeout_ms", timeout);
  if (codec.is_reading() && timeout) options.deadline = Deadline::after(*timeout);
}

static void serialize(Codec& codec, TreeEntry& entry) {
  codec.required("path", entry.path);
  codec.required("mode", entry.mode);
  codec.optional("size", entry.size_bytes);
  codec.required("modified_s", entry.modified.tv_sec);
  codec.required("modified_ns", entry.modified.tv_nsec);
  codec.required("changed_s", entry.changed.tv_sec);
  codec.required("changed_ns", entry.changed.tv_nsec);
  codec.optional("device", entry.special_device);
  codec.required("inode", entry.inode);
  codec.required("links", entry.links);
  codec.optional("target", entry.link_target);
}

static void serialize(Codec& codec, StepReport& report) {
  codec.required("number", report.number);
  codec.required("total", report.total);
  codec.required("title", report.title);
  codec.required("cached", report.cached);
}

static void serialize(Codec& codec, FailureReport& report) {
  codec.required("last_lines", report.last_lines);
  codec.optional("kept_vm", report.kept_vm);
  codec.optional("place", report.place);
}

static void serialize(Codec& codec, Result& result) {
  codec.required("id", result.id);
  codec.required("image", result.image);
  codec.required("steps", result.steps);
  codec.required("name_moved", result.name_moved);
}

}  // namespace aenv::build

namespace aenv::service {

void serialize(Codec& codec, BuildRequest& request) {
  codec.required("spec", request.spec);
  codec.required("options", request.options);
  codec.required("context", request.context_root);
}

void serialize(Codec& codec, BuildEvent& event) {
  codec.optional("step", event.step);
  codec.optional("output", event.output);
  codec.optional("warning", event.warning);
  codec.optional("doing", event.doing);
  codec.optional("failed_step", event.failed_step);
  codec.optional("list", event.list);
  codec.optional("explain_absence", event.explain_absence);
  codec.optional("read", event.read);
  codec.optional("result", event.result);
  codec.optional("error", event.error);
}

void serialize(Codec& codec, ContextAnswer& answer) {
  codec.optional("entries", answer.entries);
  codec.optional("explanation", answer.explanation);
  codec.optional("piece_bytes", answer.piece_bytes);
  codec.optional("error", answer.error);
}

}  // namespace aenv::service
