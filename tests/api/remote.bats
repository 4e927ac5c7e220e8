#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2034,SC2094
# aenv auth, aenv-vm, aenv-snap and aenv run against a server.
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/registry
load ../lib/remote

@test "auth checks a key, saves it privately, and sends it nowhere else" {
  local file=$XDG_CONFIG_HOME/aenv/auth.json
  make_certificate
  API=https://127.0.0.1:8400
  serve --tls-cert cert.pem --tls-key key.pem
  CLIENT=("${NETWORK_ENTRY[@]}" env -u AENV_STATE_DIR)
  printf '\xef\xbb\xbf%s\r\n' "$E2B_API_KEY" >key
  fails 3 "no server is chosen" client aenv auth
  fails 1 "is not trusted" client aenv auth "$API" <key
  fails 1 "refuses the key" client aenv auth "$API" --ca-file cert.pem <<<wrong
  fails 75 "127.0.0.1:8401 cannot be reached" client aenv auth https://127.0.0.1:8401 <key
  fails 2 "is not a URL" client aenv auth 127.0.0.1:8400 <key
  fails 2 "takes no user or password" client aenv auth https://me:hunter2@127.0.0.1 <key
  fails 2 "stdin holds no key" client aenv auth "$API" </dev/null
  fails 4 "key holds no certificate" client aenv auth "$API" --ca-file key <key
  [[ ! -e $file ]]

  succeeds client aenv auth HTTPS://127.0.0.1:8400/ --key-file key --ca-file cert.pem
  assert_equal "$(stat -c %a "$file")" 600
  succeeds client aenv auth
  assert_equal "$output" "$API"
  succeeds client aenv run box -i -- tr a-z A-Z <<<"over tls"
  assert_equal "$output" "OVER TLS"
  succeeds client AENV_URL="$API" aenv-vm ls
  fails 1 "refuses the key" client AENV_API_KEY=another aenv-vm ls
  fails 2 "there is no key for https://localhost:8400" client AENV_URL=https://localhost:8400 aenv-vm ls

  echo "{\"key\": \"$E2B_API_KEY" >"$file"
  fails 4 "auth.json is damaged" client aenv-vm ls
  [[ $stderr != *"$E2B_API_KEY"* ]]
  succeeds remote AENV_CA_FILE=cert.pem aenv-vm ls
  succeeds client aenv auth --forget
  [[ ! -e $file ]]
}

@test "what a server cannot do is refused, and --state-dir, AENV_LOCAL and hooks stay on this host" {
  local command
  mkdir hooks
  printf '#!/bin/sh\naenv-vm ls -q >%q\n' "$PWD/seen" >hooks/start
  chmod +x hooks/start
  point_at "$API" key
  for command in "aenv-vm pool" "aenv-vm kernel ls" "aenv-store gc" "aenv-volume ls" "aenv-push box dir:far:box" \
    "aenv-pull --plain-http example/image" "aenv-build --ca-file cert.pem"; do
    # shellcheck disable=SC2086
    fails 2 "does not work on a server, and AENV_URL has chosen one" remote $command
  done
  fails 75 "cannot be reached" remote aenv-vm ls
  fails 125 "cannot be reached" remote aenv run box -- true
  fails 2 "AENV_URL: 'here' is not a URL" client AENV_URL=here aenv-snap ls
  succeeds remote AENV_HOOKS=hooks aenv-vm start --state-dir "$AENV_STATE_DIR" box
  assert_equal "$(cat seen)" "$output"
  succeeds remote AENV_LOCAL=1 AENV_STATE_DIR="$AENV_STATE_DIR" aenv vm rm "$output"
}

@test "VMs and snapshots are made, listed and removed with the words and statuses of local ones" {
  serve
  succeeds remote aenv-vm start box --name first -l 'job=a b' --drive 'box:/mnt/o ther:ro' --disk-iops 900
  local vm=$output
  assert_equal "$(field first '[.id, .labels.job, .disks[1].mount_path, .disk_iops] | join("|")')" "$vm|a b|/mnt/o ther|900"
  succeeds remote aenv-snap create first --name ready --json
  assert_json '.memory_bytes > 0 and (.id | length) == 64'
  same aenv-vm ls
  same aenv-vm ls --json --filter label=job
  same aenv-vm inspect "${vm::6}"
  same aenv-vm logs first
  same aenv-snap ls
  same aenv-snap tree
  same aenv-snap inspect ready
  same aenv-store ls --json
  same aenv-snap rm --dry-run ready
  same aenv-snap rm box
  same aenv-snap inspect 'no such/&thing'
  same aenv-vm start absent
  same aenv-vm start box --name first
  same aenv-vm start ready --cpus 2
  same aenv-vm start box --volume absent:/data
  same aenv-vm start box --kernel /etc/passwd
  same aenv-vm rm absent first
  same aenv-vm __complete exec fir
  same aenv-fork absent

  succeeds remote aenv-vm stats first --json --interval 10ms
  assert_json '.[0].private_bytes > 0'
  succeeds remote aenv-vm ttl first 1h --on-ttl remove
  (($(remote aenv-vm ttl first) > 3500))
  succeeds remote aenv-vm pause first
  same aenv-vm exec first -- true
  succeeds remote aenv-vm recover first --name rescued
  assert_equal "$(aenv-store inspect rescued | jq -r .id)" "$output"
  succeeds remote aenv-vm resume first
  state_is first running
  succeeds remote aenv-snap squash ready --name flat
  assert_equal "$(aenv-snap inspect flat | jq -r .id)" "$output"
  succeeds remote aenv-snap rm -f ready flat absent
  prints_nothing aenv-snap ls -q
  succeeds remote aenv-vm rm --all
  no_vms
}

@test "commands and copies have their streams, signals and statuses, also across a pause" {
  serve
  succeeds remote aenv-vm start box --name vm
  same aenv-vm exec vm -e 'A=b c' -u user -w /tmp -- sh -c 'echo "$A $(id -un) $PWD"; exit 7'
  same aenv-vm exec vm -- absent
  same aenv-vm exec vm --timeout 100ms -- sleep 60
  same aenv-vm exec vm -t -- tty
  same aenv-vm cp vm:/absent here
  head -c 3M /dev/urandom >random
  remote aenv-vm exec vm -i -- cat <random | cmp - random

  mkdir -p tree/sub
  mv random tree/sub
  ln -s sub/random tree/link
  succeeds remote aenv-vm cp tree vm:/tmp
  succeeds remote aenv-vm cp vm:/tmp/tree back
  diff -r --no-dereference tree back

  local job
  job=$(remote aenv-vm exec -d vm -- sh -c 'echo begun; sleep 60')
  same aenv-vm ps vm
  succeeds remote aenv-vm kill vm "$job"
  run -143 remote aenv-vm wait vm "$job"
  same aenv-vm logs vm "$job"

  "${REMOTE[@]}" aenv-vm exec vm -- sh -c 'trap "echo after; exit 9" TERM; echo before
    until [ -e /tmp/resumed ]; do sleep 0.05; done; echo again; sleep 60 & wait' >out 3>&- &
  wait_for 20 grep -q before out
  succeeds remote aenv-vm pause vm
  succeeds remote aenv-vm resume vm
  # Until it has connected again, a signal would end only its wait.
  succeeds remote aenv-vm exec vm -- touch /tmp/resumed
  wait_for 20 grep -q again out
  kill -TERM $!
  assert_status 9 $!
  assert_equal "$(xargs <out)" "before again after"

  "${REMOTE[@]}" aenv-vm exec vm -- sleep 61 3>&- &
  wait_for 20 attached_count_is 1 vm 61
  kill -KILL $!
  wait_for 5 attached_count_is 0 vm 61
}

@test "a command outlasts a lost connection, with nothing lost or repeated" {
  needs socat
  serve
  aenv-vm start box --name vm
  point_at http://127.0.0.1:8401 "$E2B_API_KEY"
  # One connection each, so that ending it ends that connection.
  relay() { background socat TCP-LISTEN:8401,bind=127.0.0.1,reuseaddr TCP:127.0.0.1:8400; }
  relay
  local first=$! command
  wait_for 5 in_network sh -c 'ss -Hltn | grep -q :8401'
  mkfifo input
  "${REMOTE[@]}" aenv-vm exec vm -i -- sh -c 'cat; exit 5' <input >out 3>&- &
  command=$!
  exec 7>input
  echo one >&7
  wait_for 20 grep -q one out
  kill -KILL "$first"
  echo two >&7
  exec 7>&-
  relay
  assert_status 5 "$command"
  assert_equal "$(xargs <out)" "one two"
}

@test "a server pulls from registries, and from nothing of its own" {
  needs docker-registry skopeo
  start_registry
  publish "oci:$(busybox_image)" tools/box:1
  AENV_PLAIN_HTTP_REGISTRIES=$REGISTRY AENV_ALLOWED_REGISTRIES=$REGISTRY serve
  succeeds remote aenv run "docker://$REGISTRY/tools/box:1" -- echo pulled
  assert_equal "$output" pulled
  no_vms
  succeeds remote aenv-pull "$REGISTRY/tools/box:1" --name again
  assert_equal "$(aenv-store inspect again | jq -r .id)" "$output"
  fails 3 "tools/box:2" remote aenv-pull "$REGISTRY/tools/box:2"
  fails 1 "allowed-registries" remote aenv-pull 127.0.0.1:5001/tools/box:1
  fails 125 "refused on a server" remote aenv run "oci:$(busybox_image)" -- true
  fails 2 "refused on a server" remote aenv-pull "DIR:$PWD:box"
  fails 2 "refused on a server" remote aenv-pull s3://bucket/templates:box
}

@test "a client can narrow the operator's network, and never widen it" {
  serve
  fails 2 "gives guests no network" remote aenv-vm start box --net nat
  fails 2 "only the node's operator" remote aenv-vm start box --reset-policy
  fails 2 "allowing example.com needs a network" remote aenv-vm start box --allow example.com
  fails 2 "allowing host:22 would have no effect" remote aenv-vm start box --allow host:22
  succeeds remote aenv-vm start box --name parent --deny 192.0.2.1
  local limit='[{"allow":[],"deny":["192.0.2.1"]}]'
  assert_equal "$(aenv-net policy parent --json | jq -c '[.allow, .deny, .limits]')" "[[],[],$limit]"
  succeeds remote aenv-snap create parent --name narrow
  assert_equal "$(aenv-snap inspect narrow | jq -c .network_limits)" "$limit"
  succeeds remote aenv-fork parent --name child --deny example.com
  succeeds aenv-net policy child --json
  assert_json '.deny == [] and (.limits | map(.deny[]) | sort) == ["192.0.2.1", "example.com"]'
}

@test "the routes need the key, and refuse what no command would send" {
  serve
  E2B_API_KEY=wrong answers 401 "key is wrong" GET /aenv/vms
  E2B_API_KEY=wrong answers 401 "key is wrong" GET /aenv/builds
  answers 400 "the request" POST /aenv/vms --data '{'
  answers 400 "source" POST /aenv/vms --data '{}'
  answers 400 "cpus" POST /aenv/vms --data '{"source": "box", "spec": {"cpus": -1}}'
  answers 400 "cpus" POST /aenv/vms --data '{"source": "box", "spec": {"cpus": 0}}'
  answers 400 "ttl_ms" POST /aenv/vms --data '{"source": "box", "spec": {"lifetime": {"ttl_ms": 1e30}}}'
  answers 400 "cannot be a name" POST /aenv/vms --data '{"source": "box", "spec": {"name": "../x"}}'
  answers 400 "not a hostname" POST /aenv/vms --data '{"source": "box", "spec": {"hostname": "a\nb"}}'
  answers 400 "control character" POST /aenv/vms --data '{"source": "box", "spec": {"labels": {"a": "b\nc"}}}'
  answers 400 "vmm" POST /aenv/vms --data '{"source": "box", "spec": {"vmm": "/bin/sh"}}'
  answers 400 "../x" POST /aenv/vms --data '{"source": "box", "spec": {"volumes": [{"name": "../x", "path": "/x", "read_only": true}]}}'
  cp -R "$(busybox_image)" layout
  answers 404 "no image or snapshot" POST /aenv/vms --data "{\"source\": \"oci:$PWD/layout\"}"
  answers 404 "no sandbox" GET /aenv/vms/..%2F..%2Fapi/console
  answers 400 "upgrade" GET /aenv/builds
  answers 400 "is not" DELETE "/aenv/fork-points/$(aenv-store ls -q)"
  no_vms
  succeeds aenv-store inspect box
}

@test "a record that is damaged on the node can be removed from afar" {
  local id
  id=$(aenv-pull "oci:$(busybox_image)" --size 40M --name torn)
  serve
  chmod u+w "$AENV_STATE_DIR/images/$id.json"
  : >"$AENV_STATE_DIR/images/$id.json"
  succeeds remote aenv-store rm -f torn
  succeeds aenv-store fsck
  refute test -e "$AENV_STATE_DIR/images/$id.json"
}
