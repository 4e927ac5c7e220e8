#!/usr/bin/env bats
# A healthy cluster, through the real SDKs. What happens when its parts fail is in cluster-failures.bats.
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/cluster
load ../lib/registry

setup_file() { cluster_setup_file; }
setup() { cluster_setup; }
teardown() { cluster_teardown; }

# each_in_turn 'FILE CASE'...: the SDK cases of a single node, each in an empty cluster.
each_in_turn() {
  local words
  for words; do
    echo "$words"
    # shellcheck disable=SC2086
    sdk $words
    sdk cluster killAll
  done
}

# has_published NODE SANDBOXES
has_published() {
  [[ $(etcdctl get --print-value-only "/aenv/default/nodes/$1/load" | jq .sandboxes) == "$2" ]]
}

@test "the control plane is that of one node, and leaves no key behind" {
  start_cluster
  old_sdk sandboxes lifecycle
  each_in_turn 'sandboxes '{lifecycle,forks,idempotency} 'templates tags'
  assert_equal "$(keys '' | grep -vE '^(nodes|index|chores)/|^garbage/aenv-in-use-' | xargs)" "epoch format secret"
  prints_nothing tags paused-
}

@test "commands, files and ports stream through it, in bounded memory" {
  start_cluster
  each_in_turn 'commands '{terminal,largeStreams} 'files '{signedLinks,brokenUploads} 'proxy '{routing,streaming,tokensAndWaking}
  [[ -z ${TSAN_OPTIONS-} ]] || skip "the sanitizer's own memory would count"
  (($(sdk files largeFile 32 | cut -d. -f1) < 30))
}

@test "listings merge across nodes, page by page" {
  start_cluster
  sdk cluster pagingAcrossNodes
}

# count_only_published NODE PORT: for a moment a gateway adds its own starts to the load that a node has published,
# which may include them already. So this goes on with a new gateway, which knows only the published load.
count_only_published() {
  wait_for 10 has_published "$1" 1
  start_gateway "$2"
  use_gateway "$2"
}

@test "a sandbox goes where its layers are, else where there is least load, and never where there is no room" {
  start_cluster --max-sandboxes 2
  assert_equal "$(nodes_of "$(sdk cluster create)")" a
  count_only_published a 8401
  assert_equal "$(nodes_of "$(sdk cluster create)")" a
  third=$(nodes_of "$(sdk cluster create)")
  [[ $third == [bc] ]]
  count_only_published "$third" 8402
  assert_equal "$(nodes_of "$(sdk cluster create)")" "$third"
  sdk cluster create
  sdk cluster create
  answers 429 "the node is full" POST /v2/sandboxes --data '{"templateID": "base"}'
  grep -qi '^Retry-After' reply.head
  answers 404 "no template 'absent'" POST /v2/sandboxes --data '{"templateID": "absent"}'
  answers 404 "no node 'z'" POST /v2/sandboxes --data '{"templateID": "base"}' --header 'Aenv-Node: z'

  sdk cluster killAll
  start_gateway 8403 --placement Round-Robin
  use_gateway 8403
  for node in a b c; do wait_for 10 has_published "$node" 0; done
  assert_equal "$(for _ in 1 2 3; do nodes_of "$(sdk cluster create)"; done | sort | xargs)" "a b c"
}

@test "what is built or named on one node starts on all, without being downloaded" {
  start_cluster
  echo hello >greeting
  sdk cluster buildAndUse
  sandbox=$(sdk cluster create b)
  name=$(sdk cluster snapshot "$sandbox")
  request POST /v2/sandboxes --data "{\"templateID\": \"$name\"}" --header 'Aenv-Node: c'
  assert_equal "$(sdk cluster shell "$(jq -r .sandboxID reply)" 'cat /dev/shm/memory')" "$sandbox"
  [[ $(in_node c aenv-cache ls -q) ]]
  request DELETE "/templates/$name"
  answers 404 "no template" POST /v2/sandboxes --data "{\"templateID\": \"$name\"}" --header 'Aenv-Node: c'

  # By commands on a node, and from outside the cluster.
  in_node b aenv-snap create "$sandbox" --name nightly
  wait_for 20 has_template nightly
  in_node b aenv-push nightly "$AENV_REPOSITORY:pushed"
  for name in nightly pushed; do sdk cluster create a "{\"template\": \"$name\"}"; done
}

@test "bindings follow what commands and deadlines do on a node" {
  start_cluster
  vm=$(in_node a aenv-vm start base --name mine)
  wait_for 10 is "vm-names/mine" keys vm-names/
  assert_equal "$(sdk cluster shell "$vm" hostname)" mine
  in_node a aenv-vm pause "$vm"
  in_node a aenv-vm resume "$vm"
  in_node a aenv-vm rm "$vm"

  ending=$(sdk cluster create b)
  pausing=$(sdk cluster create b '{"lifecycle": {"onTimeout": "pause"}}')
  for sandbox in "$ending" "$pausing"; do request POST "/sandboxes/$sandbox/timeout" --data '{"timeout": 1}'; done
  wait_for 30 is "passports/b/$pausing" keys passports/
  wait_for 10 is "sandboxes/$pausing" keys sandboxes/
  fails 75 "another node may have it" in_node b aenv-vm resume "$pausing"
  sdk cluster whole "$pausing"
}

@test "a full node passes a resume and a fork on to others, through a registry that deletes nothing" {
  start_registry 5000 REGISTRY_HTTP_ADDR=0.0.0.0:5000 REGISTRY_STORAGE_DELETE_ENABLED=false
  export AENV_REPOSITORY=docker://$HUB:5000/cluster AENV_PLAIN_HTTP_REGISTRIES=$HUB:5000
  start_cluster --max-sandboxes 2 --gc-interval 2s
  paused=$(sdk cluster create a)
  sdk cluster pause "$paused"
  parent=$(sdk cluster create a)
  other=$(sdk cluster create a)
  sdk cluster whole "$paused"
  wait_for 20 is "$(xargs -n 1 <<<"$parent $other" | sort | xargs)" vms_on a

  assert_equal "$(sdk cluster fork "$parent" 4)" RateLimitError
  on_b=$(vms_on b)
  on_c=$(vms_on c)
  assert_equal "$on_b$on_c" "$paused"
  prints_nothing tags fork-
  children=$(sdk cluster fork "$parent" 3)
  assert_equal "$(vms_on b | wc -w) $(vms_on c | wc -w)" "2 2"

  # The children read from the fork's tag, which no client can start, and which goes with the last of them.
  fork=$(tags fork-)
  [[ $fork ]]
  request DELETE "/sandboxes/$paused"
  prints_nothing tags paused-
  for template in "$fork" "paused-$paused"; do
    answers 404 "no template" POST /v2/sandboxes --data "{\"templateID\": \"$template\"}"
  done
  await_sweep
  assert_equal "$(tags fork-)" "$fork"
  for child in $children; do request DELETE "/sandboxes/$child"; done
  wait_for 30 is "" tags fork-
}

@test "draining moves what runs and stores what is paused, on request or on SIGTERM" {
  start_cluster --drain-on-stop
  running=$(sdk cluster create b)
  paused=$(sdk cluster create b)
  sdk cluster pause "$paused"
  succeeds sdk cluster acrossDrain "$running" b
  assert_json '. == {moved: [$running], stored: [$paused], stayed: {}}' --arg running "$running" --arg paused "$paused"
  exits 22 'error: 503' in_network curl --silent --show-error --fail "$(node_url b)/ready"
  answers 429 "draining" POST /v2/sandboxes --data '{"templateID": "base"}' --header 'Aenv-Node: b'
  sdk cluster whole "$running" "$paused"
  wait_for 20 is "" vms_on b

  # The last node has nobody to give them to, and takes them up again when it is back.
  end_process TERM "${NODE_PID[a]}"
  end_process TERM "${NODE_PID[b]}"
  assert_equal "$(vms_on c | wc -w)" 2
  end_process TERM "${NODE_PID[c]}"
  assert_equal "$(keys passports/c | wc -l)" 2
  start_node c
  wait_for 20 is "" keys passports/
  sdk cluster whole "$running" "$paused"
}

@test "a volume keeps its sandboxes on its node" {
  start_cluster
  sdk cluster volumes
}

@test "the gateway needs the key, and neither it nor a node takes a client for a member" {
  start_cluster
  sandbox=$(sdk cluster create a)
  E2B_API_KEY=wrong answers 401 "the API key is wrong" GET /v2/sandboxes --header 'Aenv-Caller: key'
  for API in "$API" "$(node_url b)"; do
    answers 403 "for the members" DELETE "/cluster/sandboxes/$sandbox" --header 'Aenv-Caller: member'
    answers 404 "no such route" GET /absent
  done
  openssl req -x509 -newkey ed25519 -nodes -subj /CN=other -keyout other.key -out other.pem 2>/dev/null
  refuses_client "https://$(node_address a):8001/health"
  refuses_client --cert other.pem --key other.key "https://$(node_address a):8001/health"
  refute grep -F "$E2B_API_KEY" ./*.log
}

@test "etcd is reached with TLS, a certificate and a password, and each mistake is named" {
  local name
  openssl req -x509 -newkey ed25519 -nodes -subj /CN=ca -keyout ca.key -out ca.pem 2>/dev/null
  for name in server client; do
    openssl req -x509 -newkey ed25519 -nodes -subj "/O=$name" -CA ca.pem -CAkey ca.key -keyout "$name.key" -out "$name.pem" \
      -addext "subjectAltName=IP:$HUB" -addext basicConstraints=CA:false 2>/dev/null
  done
  export AENV_ETCD=https://$HUB:2379 ETCDCTL_CACERT=ca.pem ETCDCTL_CERT=client.pem ETCDCTL_KEY=client.key
  start_etcd --cert-file server.pem --key-file server.key --client-cert-auth --trusted-ca-file ca.pem
  etcdctl user add root:unused
  etcdctl user add 'aenv:pass"word"'
  etcdctl role add aenv
  etcdctl role grant-permission aenv --prefix readwrite /aenv/default/
  etcdctl user grant-role aenv aenv
  etcdctl auth enable
  printf '\xef\xbb\xbfpass"word" \r\n' >password
  echo wrong >wrong

  unset AENV_ALLOW_INSECURE
  try() { fails 75 "$1" in_network aenv-gateway --state-dir fresh --listen 0 "${@:2}"; }
  try "is not trusted"
  export AENV_ETCD_CA=ca.pem
  try "etcd at $HUB:2379"
  export AENV_ETCD_CERT=client.pem AENV_ETCD_KEY=client.key
  try "refuses: etcdserver"
  try "refuses the user 'aenv'" --etcd-user aenv --etcd-password-file wrong
  export AENV_ETCD_USER=aenv AENV_ETCD_PASSWORD_FILE=password
  try "permission denied" --cluster other

  # The first member listed is down.
  start_node a --allow-insecure listen --etcd "https://$HUB:1,$AENV_ETCD"
  start_gateway 8400
  use_gateway 8400
  sandbox=$(sdk cluster create)
  # Tokens that were given out before a change of users no longer count.
  etcdctl --user root:unused user passwd aenv --interactive=false <<<'pass"word"'
  sdk cluster pause "$sandbox"
  sdk cluster whole "$sandbox"
}

@test "mistakes in the options are named before anything starts" {
  unset AENV_ETCD
  fails 2 "--etcd must be given" aenv-gateway
  fails 2 "--lease needs --etcd" in_network aenv-api --lease 5s
  fails 2 "is not a URL" aenv-gateway --etcd "$HUB:2379"
  export AENV_ETCD=$ETCD
  fails 2 "is not cache, round-robin or random" aenv-gateway --placement best
  fails 2 "must begin with https://" aenv-gateway --etcd-ca ca.pem
  fails 4 "holds no password" aenv-gateway --etcd-user me --etcd-password-file /dev/null
  fails 2 "is neither 0 nor from 1s to 30m" in_network aenv-api --gc-interval 1h
  fails 2 "is one image" in_network aenv-api --repository dir:shared:name
  fails 75 "etcd at $HUB:2379 cannot be reached" in_network aenv-api

  start_etcd
  start_node a
  fails 75 "a member already" in_network aenv-api
  # A copy of its state directory, on the same host.
  aenv-vm ls --state-dir copy
  cp -a "$AENV_STATE_DIR/api" copy
  background nsenter --target "${NODE_NETWORK[a]}" --net aenv-api --state-dir copy --listen 0 --cluster-listen 0.0.0.0:0
  wait_for 20 grep -q "is a member as node a too" "$SCRATCH/background.log"
  etcdctl put /aenv/newer/format 2
  fails 1 "newer than this aenv knows" in_network aenv-gateway --cluster newer
  assert_equal "$(etcdctl get --keys-only --prefix /aenv/newer/ | xargs)" /aenv/newer/format
}
