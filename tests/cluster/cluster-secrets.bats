#!/usr/bin/env bats
# shellcheck disable=SC2016
# A cluster's repository gets what may hold a secret only from a node that allows it.
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/remote
load ../lib/cluster

setup_file() { cluster_setup_file; }
setup() { cluster_setup; }
teardown() { cluster_teardown; }

@test "a VM that had a secret stays on its node, and so do its snapshots" {
  start_etcd
  start_node a
  start_gateway 8400
  use_gateway 8400
  wait_for 60 has_template base
  point_at "$API" "$E2B_API_KEY"
  vm=$(remote aenv-vm start base)
  TOKEN=a-long-enough-token remote aenv-vm exec "$vm" --secret id=token,env=TOKEN -- true
  published=$(tags "aenv-[0-9a-f]")

  fails 1 "only if aenv-api runs with --with-secrets" remote aenv-snap create "$vm" --name asked
  in_node a aenv-snap create "$vm" --name local
  wait_for 30 grep -q "local: .* may hold the secret 'token'" a.log
  remote aenv-vm pause "$vm"
  request POST /nodes/a/drain
  assert_json '.stayed[$vm] | contains("may hold a secret")' --arg vm "$vm"
  assert_equal "$(tags "aenv-[0-9a-f]")$(tags paused-)" "$published"

  end_process TERM "${NODE_PID[a]}"
  start_node a --with-secrets
  wait_for 60 has_template local
  wait_for 60 is "paused-$vm" tags paused-
}
