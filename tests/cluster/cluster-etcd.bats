#!/usr/bin/env bats
# A cluster on an etcd of three members, while that elects a leader, has a member that hangs, or has no quorum.
# shellcheck disable=SC2016,SC2034,SC2119,SC2154
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/cluster

setup_file() { cluster_setup_file; }
teardown() { cluster_teardown; }

setup() {
  cluster_setup
  start_three_members
  start_gateway 8400
  use_gateway 8400
}

# stop_node NODE: with SIGTERM, and returns when it has ended.
stop_node() {
  kill "${NODE_PID[$1]}"
  wait_for 100 process_gone "${NODE_PID[$1]}"
}

@test "a create and a drain outlast an election" {
  for node in a b; do start_node "$node" --drain-on-stop --stop-timeout 2m --lease 10s; done
  wait_for 60 has_template base
  leader=$(etcd_leader)
  end_process KILL "${MEMBER_PID[leader]}"
  first=$(sdk cluster create a)
  launch_member "$leader"
  second=$(sdk cluster create a)
  wait_for 30 etcdctl endpoint health

  end_process KILL "${MEMBER_PID[$(etcd_leader)]}"
  stop_node a
  assert_equal "$(in_node b aenv-vm ls -q --filter state=running | sort | xargs)" "$(xargs -n 1 <<<"$first $second" | sort | xargs)"
  prints_nothing vms_on a
  sdk cluster whole "$first" "$second"
}

@test "a node that must stop without a quorum pauses its sandboxes, and resumes them when it is back" {
  start_node a --drain-on-stop --stop-timeout 3s
  wait_for 60 has_template base
  sandbox=$(sdk cluster create a)
  for member in 0 1; do end_process KILL "${MEMBER_PID[member]}"; done
  stop_node a
  assert_equal "$(field "$sandbox" .state)" paused
  grep "paused on this node.*$sandbox" a.log

  launch_node a
  wait_for 30 is running field "$sandbox" .state
  launch_member 0
  wait_for 30 is_ready "$(node_url a)"
  wait_for 30 members_are a
  sdk cluster whole "$sandbox"
}

@test "a gateway leaves a member that hangs, and lists nothing while it alone is cut off" {
  start_gateway 8401 --etcd "$(member_url 0)"
  kill -STOP "${MEMBER_PID[0]}"
  AENV_ETCD=$(member_url 1),$(member_url 2)
  wait_for 30 etcdctl endpoint health
  start_node a --lease 10s
  wait_for 30 members_are a
  kill -CONT "${MEMBER_PID[0]}"

  use_gateway 8401
  wait_for 30 members_are a
  end_process KILL "${MEMBER_PID[0]}"
  wait_for 30 eval 'request GET /v2/sandboxes; [[ $code != 200 ]]'
  assert_contains "$code $output" "this gateway is cut off from etcd"
}

@test "nodes publish one record at once, and a record may have more names than a transaction takes" {
  cp -a "$AENV_STATE_DIR" "$(node_state b)"
  cp -a "$AENV_STATE_DIR" "$(node_state c)"
  for number in {1..140}; do aenv-store tag base "name-$number"; done
  for node in a b c; do make_host "$node"; done
  for node in a b c; do launch_node "$node"; done
  wait_for 60 is 140 eval 'keys index/names/name- | wc -l'
  for node in b c; do wait_for 30 grep -qs '"base"' "$(node_state "$node")/api/names.json"; done
}
