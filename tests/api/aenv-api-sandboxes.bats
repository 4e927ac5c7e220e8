#!/usr/bin/env bats
# The control plane, through the real SDKs.
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/registry

setup_file() { api_setup_file; }
teardown() { api_teardown; }

setup() {
  api_setup
  AENV_PLAIN_HTTP_REGISTRIES=$REGISTRY AENV_ALLOWED_REGISTRIES=$REGISTRY start_api
}

@test "a sandbox is made, found, timed, paused, resumed and killed" {
  sdk sandboxes lifecycle
}

@test "and so with the SDK that uses the v1 routes" {
  old_sdk sandboxes lifecycle
  grep -q '"POST /sandboxes"' api.log
  refute grep '"POST /v2/' api.log
}

@test "a VM that a command started is a sandbox, with its ports private and no deadline" {
  sdk sandboxes commandsVm
}

@test "pages repeat and miss nothing while sandboxes go" {
  sdk sandboxes paging
}

@test "at its deadline a sandbox ends or pauses, and one that asked for it wakes" {
  sdk sandboxes deadlines
}

@test "forks have their parent's processes, variables and metadata, and their own tokens" {
  sdk sandboxes forks
}

@test "snapshots are templates, and stay until they are deleted" {
  sdk sandboxes snapshots
}

@test "metrics follow what the guest uses" {
  sdk sandboxes usage
}

@test "metrics that are asked for at once are all kept, in order" {
  sdk sandboxes usageAtOnce
}

@test "a create that is repeated with its key makes one sandbox" {
  sdk sandboxes idempotency
}

@test "a flag that is not honoured is refused" {
  sdk sandboxes unsupported
}

@test "a cold start pulls its image and attaches drives, and the node counts it" {
  needs docker-registry skopeo
  start_registry
  publish "oci:$(busybox_image)" box:1
  sdk sandboxes coldStart "$REGISTRY"
}

@test "a volume's files are reached with and without a sandbox" {
  sdk files volumes
}

@test "every reply has what the Python SDK's parsers require" {
  sdk strict replies
}
