# shellcheck shell=bash disable=SC2034,SC2119,SC2120,SC2154
# A cluster inside the private network of scripts/sandbox.sh. That network has etcd and the gateways, and routes
# between the nodes a, b and c, each of which has a network namespace and a state directory of its own. Node a's
# is $AENV_STATE_DIR. Load api.bash too: its `sdk` and `request` then go to the first gateway.

HUB=10.77.0.1
ETCD=http://$HUB:2379
declare -gA NODE_PID NODE_NETWORK GATEWAY_PID
declare -ga MEMBER_PID

node_number() {
  echo $(($(printf %d "'$1") - 96))
}

node_address() {
  echo "10.77.$(node_number "$1").2"
}

node_state() {
  if [[ $1 == a ]]; then echo "$AENV_STATE_DIR"; else echo "$AENV_STATE_DIR $1"; fi
}

# in_node NODE COMMAND...: on that host, with its state directory.
in_node() {
  nsenter --target "${NODE_NETWORK[$1]}" --net env "AENV_STATE_DIR=$(node_state "$1")" "${@:2}"
}

has_own_network() {
  [[ $(readlink "/proc/$1/ns/net") != "$(in_network readlink /proc/self/ns/net)" && $(<"/proc/$1/comm") == sleep ]]
}

make_host() {
  local subnet
  subnet=10.77.$(node_number "$1")
  background unshare --net sleep infinity
  NODE_NETWORK[$1]=$!
  wait_for 10 has_own_network $!
  in_network ip -batch - <<END
link add to-$1 type veth peer name uplink netns $!
address add $subnet.1/24 dev to-$1
link set to-$1 up
END
  in_node "$1" ip -batch - <<END
link set lo up
address add $subnet.2/24 dev uplink
link set uplink up
route add 10.77.0.0/16 via $subnet.1
END
  in_node "$1" aenv-vm ls >/dev/null
  install -d -m 700 "$(node_state "$1")/api"
  echo "$1" >"$(node_state "$1")/api/node"
  NODE_STATES+=$(node_state "$1")$'\n'
  export NODE_STATES
}

make_hub() {
  in_network ip address add "$HUB/32" dev lo
  in_network sysctl --quiet net.ipv4.ip_forward=1
  export AENV_ETCD=$ETCD AENV_REPOSITORY=dir:$SCRATCH/repository AENV_LEASE=3s
  export AENV_ALLOW_INSECURE=listen,etcd
}

# start_etcd [OPTION...]: with the data that it had before.
start_etcd() {
  background etcd --data-dir "$SCRATCH/etcd" --logger zap --log-level error \
    --listen-client-urls "$AENV_ETCD" --advertise-client-urls "$AENV_ETCD" \
    --listen-peer-urls http://127.0.0.1:2380 --heartbeat-interval 20 --election-timeout 200 "$@"
  ETCD_PID=$!
  wait_for 20 etcdctl endpoint health &>/dev/null
}

member_url() {
  echo "http://$HUB:2379$1"
}

# launch_member 0|1|2: one of three members of etcd, with the data that it had before. They reach each other at
# $PEER_HOST, which is loopback by default.
launch_member() {
  local peers=http://${PEER_HOST:-127.0.0.1}:2380
  background etcd --name "e$1" --data-dir "$SCRATCH/etcd-$1" --logger zap --log-level error \
    --{listen,advertise}-client-urls="$(member_url "$1")" --{listen,initial-advertise}-peer-urls="$peers$1" \
    --initial-cluster "e0=${peers}0,e1=${peers}1,e2=${peers}2" "${@:2}"
  MEMBER_PID[$1]=$!
}

# start_three_members [OPTION...]: in place of start_etcd.
start_three_members() {
  local member
  for member in 0 1 2; do launch_member "$member" "$@"; done
  AENV_ETCD=$(member_url 0),$(member_url 1),$(member_url 2)
  wait_for 30 etcdctl endpoint health &>/dev/null
}

# Prints the number of the member that leads, and fails if none does.
etcd_leader() {
  etcdctl endpoint status --write-out json |
    jq -r 'first(.[] | select(.Status.leader == .Status.header.member_id)).Endpoint[-1:]' | grep .
}

etcdctl() {
  in_network env ETCDCTL_API=3 etcdctl --endpoints "$AENV_ETCD" "$@"
}

# keys PREFIX: those that the cluster has, without their root.
keys() {
  local -
  set -o pipefail
  etcdctl get --keys-only --prefix "/aenv/default/$1" | sed -n 's|^/aenv/default/||p'
}

# tags PREFIX: those in the cluster's repository, on one line.
tags() {
  local -
  set -o pipefail
  in_network aenv-repo ls -q "$AENV_REPOSITORY" | sed -n "/^$1/p" | xargs
}

# Returns once some node has gone through the whole list of garbage, of which this entry is the last.
await_sweep() {
  etcdctl put /aenv/default/garbage/zzz '' >/dev/null
  wait_for 30 is "" keys garbage/zzz
}

# is_ready URL
is_ready() {
  in_network curl --silent --fail --max-time 5 --output /dev/null "$1/ready"
}

# launch_node NODE [OPTION...]: its log is NODE.log. It takes clients too, at $(node_url NODE).
launch_node() {
  [[ ${NODE_NETWORK[$1]-} ]] || make_host "$1"
  # shellcheck disable=SC2016
  background nsenter --target "${NODE_NETWORK[$1]}" --net env "AENV_STATE_DIR=$(node_state "$1")" \
    sh -c 'exec aenv-api --listen 0.0.0.0:8000 --cluster-listen 0.0.0.0:8001 "$@" 2>>"$0.log"' "$@"
  NODE_PID[$1]=$!
}

# The same, until it has joined.
start_node() {
  launch_node "$@"
  wait_for 20 is_ready "$(node_url "$1")"
}

node_url() {
  echo "http://$(node_address "$1"):8000"
}

# start_gateway PORT [OPTION...]: its log is PORT.log.
start_gateway() {
  # shellcheck disable=SC2016
  background sh -c 'exec aenv-gateway --state-dir "gateway-$0" --listen "$0" "$@" 2>>"$0.log"' "$@"
  GATEWAY_PID[$1]=$!
  wait_for 20 is_ready "http://127.0.0.1:$1"
}

# use_gateway PORT: for `sdk` and `request`.
use_gateway() {
  API=http://127.0.0.1:$1
  E2B_API_KEY=$(in_network aenv-gateway --state-dir "gateway-$1" --print-key)
  export E2B_API_KEY E2B_API_URL=$API E2B_SANDBOX_URL=$API E2B_VOLUME_API_URL=$API API_PID=${GATEWAY_PID[$1]}
}

# members_are NODE...: as the gateway sees it.
members_are() {
  request GET /metrics && [[ $output == *$'\n'"aenv_cluster_nodes $#"$'\n'* ]] &&
    request GET /nodes && [[ $(jq -r 'map(.id) | join(" ")' reply) == "$*" ]]
}

has_template() {
  request GET "/templates/$1" && [[ $code == 200 ]]
}

# start_cluster [OPTION...]: etcd, the three nodes with those options, and a gateway on port 8400, once node a's
# name "base" has reached them.
start_cluster() {
  local node
  start_etcd
  for node in a b c; do start_node "$node" "$@"; done
  start_gateway 8400 --domain sandboxes.test
  use_gateway 8400
  wait_for 60 has_template base
}

end_process() {
  kill "-$1" "$2"
  wait_for 30 process_gone "$2"
}

# crash_node NODE: as when the host loses power.
crash_node() {
  local vm supervisor
  end_process KILL "${NODE_PID[$1]}"
  for vm in $(in_node "$1" aenv-vm ls -q); do
    supervisor=$(in_node "$1" aenv-vm inspect "$vm" | jq '.supervisor_pid // empty')
    if [[ $supervisor ]]; then end_process KILL "$supervisor"; fi
  done
}

# partition NODE [PORT]: from everything, or only from that port of the others.
partition() {
  in_node "$1" nft -f - <<END
table ip partition {
  chain in { type filter hook input priority 0; iifname uplink ${2:+tcp sport $2} drop; }
  chain out { type filter hook output priority 0; oifname uplink ${2:+tcp dport $2} drop; }
}
END
}

heal() {
  in_node "$1" nft delete table ip partition
}

# vms_on NODE: sorted.
vms_on() {
  local -
  set -o pipefail
  aenv-vm ls -q --state-dir "$(node_state "$1")" | sort | xargs
}

# nodes_of SANDBOX: those that have it, or a copy of it.
nodes_of() {
  local node
  for node in "${!NODE_NETWORK[@]}"; do
    if [[ -d $(node_state "$node")/vms/$1 ]]; then echo "$node"; fi
  done | sort | xargs
}

# is EXPECTED COMMAND...: it succeeds and prints that. This is for wait_for.
is() {
  local printed
  printed=$("${@:2}") && [[ $printed == "$1" ]]
}

# A snapshot, which the other nodes need not boot.
seed_cluster() {
  local vm
  boot_box
  vm=$(aenv-vm start box)
  aenv-snap create "$vm" --name base
}

cluster_setup_file() {
  ((EUID == 0)) || skip "only root can join network namespaces together"
  needs etcd nft ip
  api_setup_file seed_cluster
}

cluster_setup() {
  api_setup
  make_hub
}

cluster_teardown() {
  local pid
  if [[ -z ${BATS_TEST_COMPLETED-} ]]; then tail -n 8 ./*.log || true; fi
  # Or they would put back what the teardown removes.
  for pid in "${NODE_PID[@]}"; do
    if is_in_background "$pid"; then kill -KILL "$pid" 2>/dev/null || true; fi
  done
  common_teardown
}
