#!/usr/bin/env bats
# Each part of a cluster fails in turn. Sandboxes on healthy nodes keep answering, nothing that was acknowledged
# as stored is lost, and no sandbox is ever served by two nodes.
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/cluster

setup_file() { cluster_setup_file; }
teardown() { cluster_teardown; }

setup() {
  cluster_setup
  start_cluster
}

@test "a gateway, a node and etcd are killed in turn" {
  start_gateway 8401
  on_a=$(sdk cluster create a) on_b=$(sdk cluster create b) paused=$(sdk cluster create b) on_c=$(sdk cluster create c)
  name=$(sdk cluster snapshot "$on_b")
  sdk cluster pause "$paused" "$on_b"
  sdk cluster whole "$on_b"

  end_process KILL "${GATEWAY_PID[8400]}"
  use_gateway 8401
  sdk cluster whole "$on_a" "$on_b" "$on_c"

  # Its disk goes too. The first requests come before its lease has run out.
  crash_node b
  stop_state "$(node_state b)"
  rm -r "$(node_state b)"
  answers 503 "its last pause is the template paused-$on_b" GET "/sandboxes/$on_b"
  for path in /v2/sandboxes /sandboxes; do answers 503 ": b" GET "$path"; done
  wait_for 20 members_are a c
  for path in /v2/sandboxes /aenv/vms "/sandboxes/metrics?sandbox_ids=$on_a,$on_b"; do
    answers 503 "nodes that have gone: b" GET "$path"
  done
  answers 409 "drain it" DELETE /nodes/a
  request DELETE /nodes/b
  assert_json '.forgotten == [$id]' --arg id "$on_b"
  answers 404 "not found" GET "/sandboxes/$on_b"
  request GET '/v2/sandboxes?order=asc'
  assert_equal "$(jq -r '.[].sandboxID' reply | xargs)" "$on_a $paused $on_c"
  sdk cluster whole "$on_a" "$on_c" "$paused"
  for template in "$name" "paused-$on_b"; do
    request POST /v2/sandboxes --data "{\"templateID\": \"$template\"}"
    assert_equal "$(sdk cluster shell "$(jq -r .sandboxID reply)" 'cat /dev/shm/memory')" "$on_b"
  done

  sdk cluster pause "$paused"
  end_process KILL "$ETCD_PID"
  answers 503 "etcd at" POST /v2/sandboxes --data '{"templateID": "base"}'
  sdk cluster whole "$on_a" "$on_c"
  answers 503 "etcd at" POST "/sandboxes/$paused/connect"
  answers 503 "not yet stored" POST "/sandboxes/$on_c/pause"
  request GET /v2/sandboxes
  assert_json 'length == 5'
  request DELETE "/sandboxes/$on_a"
  assert_equal "$code" 204

  start_etcd
  wait_for 20 is "" keys "sandboxes/$on_a"
  wait_for 20 is "passports/c/$on_c" keys "passports/c/$on_c"
  sdk cluster whole "$paused" "$on_c" "$(sdk cluster create)"
}

@test "a node that returns from a partition never serves what has moved or been killed" {
  healthy=$(sdk cluster create a) running=$(sdk cluster create b) killed=$(sdk cluster create b)
  moved=$(sdk cluster create b '{"lifecycle": {"onTimeout": "pause", "autoResume": true}}')
  request GET "/sandboxes/$moved"
  token=$(jq -r .envdAccessToken reply)
  sdk cluster pause "$moved"

  partition b
  sdk cluster whole "$healthy" "$moved"
  sdk cluster shell "$moved" 'echo newer >/dev/shm/since'
  answers 503 "until its node is back" GET "/sandboxes/$running"
  request DELETE "/sandboxes/$killed"
  assert_equal "$code" 204

  # Clients reach it again before it reaches etcd.
  heal b
  partition b 2379
  traffic=(--header "E2b-Sandbox-Id: $moved" --header "X-Access-Token: $token")
  API=$(node_url b) answers 503 "etcd at" POST "/sandboxes/$moved/connect"
  API=$(node_url b) answers 503 "etcd at" GET '/files?path=/disk' "${traffic[@]}"
  fails 75 "another node may have it" in_node b aenv-vm resume "$moved"

  heal b
  API=$(node_url b) wait_for 20 eval "request POST /sandboxes/$moved/connect; [[ \$code != 503 ]]"
  assert_equal "$code" 404
  wait_for 20 is "$running" vms_on b
  wait_for 20 members_are a b c
  sdk cluster whole "$running"
  request GET '/files?path=/dev/shm/since' "${traffic[@]}"
  assert_equal "$output" newer
  assert_equal "$(keys held/b/)" "held/b/$running"
}

@test "a create that is tried again on another node makes one sandbox" {
  # Node a has the layers, takes the request, and then hangs until the gateway has given up on it.
  kill -STOP "${NODE_PID[a]}"
  sandbox=$(sdk cluster create)
  [[ $(nodes_of "$sandbox") == [bc] ]]
  kill -CONT "${NODE_PID[a]}"
  wait_for 20 members_are a b c

  # Two gateways get one key at once, and choose different nodes.
  start_gateway 8401
  for place in 8400:a 8401:c; do
    in_network curl --silent --header "X-API-Key: $E2B_API_KEY" --header 'Idempotency-Key: job' \
      --header "Aenv-Node: ${place#*:}" --data '{"templateID": "base"}' --output "${place#*:}.json" \
      "http://127.0.0.1:${place%:*}/v2/sandboxes" 3>&- &
    pids+=($!)
  done
  wait "${pids[@]}"
  twin=$(jq -r .sandboxID a.json)
  assert_equal "$(jq -r .sandboxID c.json)" "$twin"
  wait_for 20 is "$(printf '%s\n' "$sandbox" "$twin" | sort | xargs)" eval 'for node in a b c; do vms_on $node; done | xargs -n 1 | sort | xargs'
}

@test "nodes put back what they have when etcd has lost its data, and can restart while it is away" {
  running=$(sdk cluster create b) paused=$(sdk cluster create c)
  sdk cluster pause "$paused"
  end_process KILL "$ETCD_PID"
  rm -r "$SCRATCH/etcd"

  end_process KILL "${NODE_PID[b]}"
  launch_node b
  wait_for 20 eval "request GET /sandboxes/$running; [[ \$code == 200 ]]"

  start_etcd
  wait_for 30 is 2 eval 'keys sandboxes/ | wc -l'
  wait_for 30 is "passports/c/$paused" keys passports/
  wait_for 30 has_template base
  sdk cluster whole "$running" "$paused"
}

@test "what etcd says after a restore or a lost answer runs no sandbox twice and brings none back" {
  resumed=$(sdk cluster create b) killed=$(sdk cluster create b)
  sdk cluster pause "$resumed" "$killed"
  for key in {sandboxes,held/b}/"$resumed"; do etcdctl get --print-value-only "/aenv/default/$key" >"${key%%/*}.old"; done
  sdk cluster whole "$resumed"

  end_process KILL "${NODE_PID[b]}"
  for key in {sandboxes,held/b}/"$resumed"; do etcdctl put "/aenv/default/$key" "$(<"${key%%/*}.old")"; done
  # As far as a kill gets before the node removes its copy.
  etcdctl del "/aenv/default/sandboxes/$killed"
  etcdctl put "/aenv/default/held/b/$killed" gone
  start_node b
  wait_for 20 is "$resumed" vms_on b
  wait_for 20 is null eval "etcdctl get --print-value-only /aenv/default/sandboxes/$resumed | jq .stored"

  # etcd says that node a has a sandbox which runs on node b too. Removing b's copy leaves a's binding alone.
  twin=$(sdk cluster create b)
  end_process KILL "${NODE_PID[a]}"
  etcdctl put "/aenv/default/sandboxes/$twin" "$(etcdctl get --print-value-only "/aenv/default/sandboxes/$twin" | jq -c '.node = "a"')"
  API=$(node_url b) request DELETE "/sandboxes/$twin"
  assert_equal "$code $(vms_on b)" "204 $resumed"
  assert_equal "$(etcdctl get --print-value-only "/aenv/default/sandboxes/$twin" | jq -r .node)" a
  start_node a

  # A key whose sandbox has ended without its node's noticing makes a new one.
  create=(POST /v2/sandboxes --data '{"templateID": "base"}' --header 'Idempotency-Key: job')
  request "${create[@]}" --header 'Aenv-Node: c'
  first=$(jq -r .sandboxID reply)
  end_process KILL "${NODE_PID[c]}"
  answers 503 "cannot say how it is" "${create[@]}" --header 'Aenv-Node: a'
  in_node c aenv-vm rm "$first"
  start_node c
  request "${create[@]}" --header 'Aenv-Node: a'
  assert_equal "$(nodes_of "$(jq -r .sandboxID reply)")" a
}

@test "a sandbox that a drain could not place can be read and killed, and wakes only where there is room" {
  end_process TERM "${NODE_PID[c]}"
  end_process TERM "${NODE_PID[a]}"
  start_node a --max-sandboxes 1
  filler=$(sdk cluster create a) kept=$(sdk cluster create b) killed=$(sdk cluster create b)
  request POST /nodes/b/drain
  assert_json '.stored | length == 2'
  request GET "/sandboxes/$killed"
  assert_json '.state == "running"'
  request DELETE "/sandboxes/$killed"
  assert_equal "$code" 204

  end_process TERM "${NODE_PID[b]}"
  answers 429 "the node is full" GET /health --header "E2b-Sandbox-Id: $kept"
  request DELETE "/sandboxes/$filler"
  sdk cluster whole "$kept"
}

@test "a pause that the repository does not take is not acknowledged, and loses nothing" {
  sandbox=$(sdk cluster create a)
  mv "$SCRATCH/repository" elsewhere
  touch "$SCRATCH/repository"
  answers 503 "not yet stored" POST "/sandboxes/$sandbox/pause"
  sdk cluster whole "$sandbox"
  request POST '/nodes/a/drain?timeout=1'
  assert_json '.stayed[$id] | test("repository")' --arg id "$sandbox"
  assert_equal "$(field "$sandbox" .state)" running
}
