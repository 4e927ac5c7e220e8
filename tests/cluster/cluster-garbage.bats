#!/usr/bin/env bats
# What a cluster removes by itself, and what it must not. A registry that deletes nothing, and the tags of forks,
# are in aenv-gateway.bats.
# shellcheck disable=SC2119,SC2154
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/cluster

setup_file() { cluster_setup_file; }
teardown() { cluster_teardown; }

setup() {
  cluster_setup
  export AENV_GC_INTERVAL=1s
}

# start_with NODE...
start_with() {
  local node
  start_etcd
  for node; do start_node "$node"; done
  start_gateway 8400
  use_gateway 8400
  wait_for 60 has_template base
}

# record_of ID: looking at this file, unlike `inspect`, does not count as a use.
record_of() {
  echo "$AENV_STATE_DIR/snapshots/${1#sha256:}.json"
}

@test "a killed sandbox cannot start while its removal fails, and then goes from the repository and the node" {
  start_with a
  killed=$(sdk cluster create a) kept=$(sdk cluster create a)
  sdk cluster pause "$killed" "$kept"
  pause=$(etcdctl get --print-value-only "/aenv/default/sandboxes/$killed" | jq -r .stored)
  by_hand=$(aenv-snap create "$kept")
  aenv-push base "$AENV_REPOSITORY:mine"

  names=$SCRATCH/repository/names
  mount --bind -o ro "$names" "$names"
  request DELETE "/sandboxes/$killed"
  assert_equal "$code $(tags "paused-$killed")" "204 paused-$killed"
  answers 404 "no template" POST /v2/sandboxes --data "{\"templateID\": \"paused-$killed\"}"
  umount --lazy "$names"
  wait_for 30 is "paused-$kept" tags paused-
  assert_equal "$(tags mine)" mine

  test -e "$(record_of "$pause")"
  touch -d '2 hours ago' "$AENV_STATE_DIR"/snapshots/*
  wait_for 30 test ! -e "$(record_of "$pause")"
  test -e "$(record_of "$by_hand")"
  sdk cluster whole "$kept"
}

@test "what a node still reads outlasts its template and a prune" {
  export AENV_DOWNLOAD_RATE=0
  start_with a b
  name=$(sdk cluster snapshot "$(sdk cluster create a)")
  request POST /v2/sandboxes --data "{\"templateID\": \"$name\"}" --header 'Aenv-Node: b'
  reader=$(jq -r .sandboxID reply)
  # The node that takes this request removes its own record too, so only the sandbox still names the layers.
  API=$(node_url b) request DELETE "/templates/$name"
  assert_equal "$code" 204
  await_sweep
  succeeds in_node b aenv-cache ls -q
  wait_for 30 is "${#lines[@]}" jq '.layers | length' "$SCRATCH/repository/names/aenv-in-use-b-0"
  aenv-repo prune "$AENV_REPOSITORY" --older-than 0 --grace 0

  end_process KILL "${NODE_PID[a]}"
  in_node b aenv-cache fetch "$(in_node b aenv-snap create "$reader")"
  sdk cluster shell "$reader" true
}

@test "a template gets its tag back before a prune, if another user of the repository has removed it" {
  start_with a
  tag=aenv-$(aenv-store inspect base | jq -r '.id | sub("sha256:"; "")')
  assert_equal "$(tags "$tag")" "$tag"
  aenv-repo rm "$AENV_REPOSITORY:$tag"
  etcdctl del /aenv/default/chores/prune
  wait_for 60 is "$tag" tags "$tag"
}

@test "a record without a name goes after two weeks, and etcd's history before it fills the quota" {
  export AENV_GC_INTERVAL=0
  start_etcd --quota-backend-bytes $((8 << 20))
  start_node a
  base=$(aenv-store inspect base | jq -r .id) box=$(aenv-store inspect box | jq -r .id)
  wait_for 60 is 2 eval 'keys index/names/ | wc -l'
  end_process TERM "${NODE_PID[a]}"

  etcdctl del /aenv/default/index/names/base
  start_node b --gc-interval 1s
  wait_for 30 is "unused/$base" keys unused/
  await_sweep
  assert_equal "$(tags "aenv-$base")" "aenv-$base"
  etcdctl put "/aenv/default/unused/$base" "$(date -u -d '15 days ago' +%FT%TZ)"
  wait_for 30 is "aenv-$box" tags aenv-

  first=$(etcdctl put --write-out json /other 1 | jq .header.revision)
  etcdctl get --rev "$first" /other
  for _ in {1..15}; do head -c 300k /dev/zero | etcdctl put /other; done
  wait_for 30 exits 1 'has been compacted' etcdctl get --rev "$first" /other
}
