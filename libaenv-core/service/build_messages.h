#pragma once

// The messages of a build on a node. They travel on an upgraded HTTP connection, framed as in base/rpc.h and
// encoded as in wire.h. The build context stays on the command's host, and the node asks for the parts that
// it needs.

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/rpc.h"
#include "build/build.h"
#include "build/spec.h"
#include "build/tree.h"

namespace aenv::service {

// The command's first message. It cannot name a file on the node, or say how the node reaches registries.
struct BuildRequest {
  build::Spec spec;
  build::Options options;
  build::TreeEntry context_root;
};

// A message from the node. Exactly one field is set.
struct BuildEvent {
  // Reports of the build's progress.
  std::optional<build::StepReport> step;
  std::optional<std::string> output;
  std::optional<std::string> warning;
  std::optional<std::string> doing;
  std::optional<build::FailureReport> failed_step;
  // Questions about paths in the context, which the command answers with ContextAnswers.
  std::optional<std::string> list;
  std::optional<std::string> explain_absence;
  std::vector<std::string> read;
  // The build's last message has one of these two.
  std::optional<build::Result> result;
  std::optional<ErrorMessage> error;
};

struct ContextAnswer {
  std::vector<build::TreeEntry> entries;  // the answer to `list`
  std::string explanation;                // the answer to `explain_absence`
  // In answer to `read`, each file is sent in pieces. This many bytes follow the message, and 0 ends the
  // file.
  uint64_t piece_bytes = 0;
  std::optional<ErrorMessage> error;
};

void serialize(Codec& codec, BuildRequest& request);
void serialize(Codec& codec, BuildEvent& event);
void serialize(Codec& codec, ContextAnswer& answer);

}  // namespace aenv::service
