#pragma once

#include "server/native/client_context.h"
#include "server/common/node.h"
#include "client/build_wire.h"

namespace aenv::server {

// As build::build, for a client that is not the operator: its files come from `context`, its bases and names
// are the catalog's, and it reaches no file of the node's, and its network only for allowed registries. The
// caller sees that builds of one name take turns. Its VMs have the label aenv-build=`label`.
build::Result build_for_client(Node& node, client::BuildOrder order, const std::string& label,
                               ClientContext& context, build::Observer& observer, Progress& progress);

}  // namespace aenv::server
