#!/usr/bin/env bats
# Nodes that fetch blocks from each other. No guest is needed to read a remote layer.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034,SC2154

load ../lib/helpers
load ../lib/vm
load ../lib/images
load ../lib/api
load ../lib/registry
load ../lib/cluster
load ../lib/peers

SIZE=24000000

setup_file() {
  ((EUID == 0)) || skip "only root can join network namespaces together"
  needs etcd ip jq curl perl
  seed_state make_image
}

make_image() {
  layer 1.tar "f big size=$SIZE"
  layer 2.tar 'f small text=hello'
  make_layout layout 1.tar 2.tar
  tar -xf 1.tar big
  aenv-pull oci:layout --name app --size 64M --state-dir publisher
  aenv-push app dir:repository:app --state-dir publisher
}

setup() {
  cluster_setup
  MADE=$BATS_FILE_TMPDIR/work
  cp -a "$MADE/repository" "$SCRATCH"
  start_etcd
}

teardown() { cluster_teardown; }

# start_nodes NODE...: each with a fetcher that stays, so that its counters cover the test.
start_nodes() {
  local node
  for node; do
    start_node "$node"
    background nsenter --target "${NODE_NETWORK[$node]}" --net aenv-cache serve --state-dir "$(node_state "$node")"
    wait_for 10 is 0 counter "$node" peer_bytes
  done
}

# counter NODE FIELD
counter() {
  in_node "$1" aenv-cache status --json | jq ".fetcher.$2"
}

pull_on() {
  in_node "$1" aenv-pull "$AENV_REPOSITORY:app" >"$1.id"
}

reads_big() {
  [[ -s $1.id ]] || pull_on "$1"
  in_node "$1" timeout 60 aenv-lsmt get "$(<"$1.id")" --path /big | cmp - "$MADE/big"
}

# Node a has all of the file, having asked nobody, and has said so before node b starts.
start_with_a_holder() {
  start_nodes a
  reads_big a
  says_it_holds() { etcdctl get --print-value-only /aenv/default/nodes/a/about | jq '.layers | length == 16' | grep -qx true; }
  wait_for 10 says_it_holds
  start_nodes b
}

# served_by NODE: its counts of requests for blocks.
served_by() {
  E2B_API_KEY=$(in_node "$1" aenv-api --print-key) API=$(node_url "$1") request GET /metrics
  assert_equal "$code" 200 || return
  grep '^aenv_api_requests_total.*/cluster/blocks' reply || true
}

@test "three nodes that read one layer at once take it from the registry once" {
  needs docker-registry
  start_origin
  cp -a "$MADE/publisher" publisher
  in_network aenv-push app "$AENV_REPOSITORY:app" --state-dir publisher
  start_nodes a b c
  origin_bytes
  at_once reads_big a b c
  bytes=$(origin_bytes)
  echo "$bytes from the origin"
  ((bytes > SIZE && bytes < SIZE * 11 / 10))
  for node in a b c; do (($(counter $node peer_bytes) + $(counter $node origin_bytes) > SIZE)); done
  assert_contains "$(in_node c aenv-cache status)" "from:     peers "
  refute grep 'for no blocks' ./?.log
}

@test "a node that holds a layer gives it while the repository and etcd are away" {
  start_with_a_holder
  pull_on b
  mv "$SCRATCH/repository" gone
  kill -STOP "$ETCD_PID"
  reads_big b
  kill -CONT "$ETCD_PID"
  assert_equal "$(counter b origin_bytes)" 0
}

@test "a peer whose cache is forged is found out and passed over" {
  start_with_a_holder
  # Chunk 300 becomes a copy of chunk 301, whose blocks' own checksums are sound, and the cache's checksum agrees.
  perl -MCompress::Zlib -e 'open F, "+<", shift or die; seek F, 302 * 32768, 0; read F, $chunk, 32768;
    seek F, 301 * 32768, 0; print F $chunk; seek F, 301 * 4, 0; print F pack "V", crc32($chunk, 300)' \
    "$(find "$(node_state a)/cache/blocks" -size +10M)"
  reads_big b
  assert_equal "$(grep -c 'asking node a for no blocks for 30 s: it sent wrong bytes' b.log)" 1
  (($(counter b peer_bytes) > 0 && $(counter b origin_bytes) > SIZE / 4))
}

@test "a peer that hangs costs one wait, and one that is dead none" {
  export AENV_LEASE=60s AENV_PEER_TIMEOUT=2s
  start_with_a_holder
  start_nodes c
  kill -STOP "${NODE_PID[a]}"
  end_process KILL "${NODE_PID[c]}"
  reads_big b
  assert_equal "$(grep -o 'asking node . for no blocks' b.log | sort -u | cut -d' ' -f3 | xargs)" "a c"
  assert_equal "$(counter b peer_bytes)" 0
}

@test "a node whose own server hangs or is dead reads from the repository" {
  start_with_a_holder
  kill -STOP "${NODE_PID[b]}"
  reads_big b
  end_process KILL "${NODE_PID[b]}"
  in_node b aenv-cache clear
  assert_equal "$(counter b peer_bytes)" 0
  in_node b aenv-cache stop
  reads_big b
}

@test "peers are not asked for another repository's blobs, for those without sums, or when that is turned off" {
  start_with_a_holder
  AENV_PEER_TIMEOUT=0 start_nodes c
  reads_big c
  cp -a "$MADE/repository" other
  AENV_REPOSITORY=dir:$PWD/other reads_big b
  in_node b aenv-store rm "$(<b.id)"
  in_node b aenv-store gc --older-than 0
  jq 'del(.layers[].annotations["aenv.tail.sha256"])' other/names/app >"$SCRATCH/repository/names/app"
  pull_on b
  reads_big b
  succeeds in_node b aenv-cache ls -q
  assert_empty "$output"
  succeeds served_by a
  assert_empty "$output"
}

@test "only members get blocks" {
  start_with_a_holder
  body=$(jq -c '.layers[0] | {layer: .annotations["aenv.layer.digest"], blob: .digest, blob_size_bytes: .size,
    offset: 0, length: 32768}' "$SCRATCH/repository/names/app")
  E2B_API_KEY=$(in_node a aenv-api --print-key) API=$(node_url a)
  for route in cached fetched; do
    request POST "/cluster/blocks/$route" --header 'Aenv-Caller: member' --data "$body"
    assert_equal "$code" 403
  done
  make_certificate
  for identity in '' '--cert cert.pem --key key.pem'; do
    # shellcheck disable=SC2086
    refuses_client $identity --header 'Aenv-Caller: member' --data "$body" \
      "https://$(node_address a):8001/cluster/blocks/cached"
  done
  reads_big b
  assert_contains "$(served_by a)" 'cached",status="200"'
}
