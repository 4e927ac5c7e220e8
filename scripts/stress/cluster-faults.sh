# shellcheck shell=bash disable=SC2034,SC2119,SC2153,SC2154,SC2317
# The faults of scripts/stress/cluster. For each NAME, `inject_NAME` begins it while a job is under way, and
# `end_NAME` ends it. A fault that may kill a supervisor sets `may_end`.

faults=(step server host gateway leader member quorum partition repository)

has_ended() { [[ ! ${1-} ]] || process_gone "$1" || ! is_in_background "$1"; }

restart_what_has_ended() {
  local node
  restart_members
  for node in "${nodes[@]}"; do
    has_ended "${NODE_PID[$node]-}" || continue
    LD_PRELOAD=$BUILD/tests/tools/faults.so launch_node "$node" --drain-on-stop --stop-timeout 12s
  done
  if has_ended "${GATEWAY_PID[8400]-}"; then
    start_gateway 8400
    use_gateway 8400
  fi
  for node in "${nodes[@]}"; do
    must "reach node $node" gets 204 DELETE "/nodes/$node/drain"
    must "see node $node ready" is_ready "$(node_url "$node")"
  done
}

restart_members() {
  local member
  for member in 0 1 2; do
    if has_ended "${MEMBER_PID[member]}"; then launch_member "$member"; fi
  done
}

# The job's own node is the likeliest victim.
choose_victim() {
  victim=$home
  if ((RANDOM % 3 == 0)) || has_ended "${NODE_PID[$home]}"; then victim=${nodes[RANDOM % 3]}; fi
  happening+=", breaking $victim"
}

# Steps are as in scripts/stress/faults. A server's is chosen, but another process may take that number this time.
count_steps() {
  : >"$FAULTS/steps"
  echo "0 kill" >"$FAULTS/plan"
}
withdraw_plan() { flock "$FAULTS/plan" rm "$FAULTS/plan"; }
keep_steps() {
  withdraw_plan
  grep -n '^aenv-api' "$FAULTS/steps" | cut -d: -f1 >"steps-$job"
}
plan_step() {
  local numbers
  mapfile -t numbers <"steps-$job"
  step=${numbers[RANDOM % ${#numbers[@]}]}
  : >"$FAULTS/steps"
  echo "$step kill" >"$FAULTS/plan"
}
inject_step() {
  local line
  wait_for 30 process_gone "$attempt" || true
  withdraw_plan
  line=$(sed -n "$step{s/  */ /g;p}" "$FAULTS/steps")
  happening+=", killing at '$line'"
  [[ $line != aenv-supervisor* ]] || may_end=1
}
end_step() { :; }

inject_server() {
  choose_victim
  end_process KILL "${NODE_PID[$victim]}" 2>/dev/null || true
}
end_server() { :; }

inject_host() {
  choose_victim
  may_end=1
  crash_node "$victim" 2>/dev/null || true
}
end_host() { :; }

inject_gateway() { end_process KILL "${GATEWAY_PID[8400]}"; }
end_gateway() { :; }

inject_leader() {
  must "find etcd's leader" eval 'etcd_leader >leader'
  end_process KILL "${MEMBER_PID[$(<leader)]}"
}
end_leader() { restart_members; }

inject_member() {
  hung=${MEMBER_PID[RANDOM % 3]}
  kill -STOP "$hung"
}
end_member() { kill -CONT "$hung"; }

inject_quorum() {
  local first=$((RANDOM % 3))
  end_process KILL "${MEMBER_PID[first]}"
  end_process KILL "${MEMBER_PID[(first + 1) % 3]}"
}
end_quorum() { restart_members; }

inject_partition() {
  choose_victim
  partition "$victim"
}
end_partition() { heal "$victim"; }

# As when a shared folder is not mounted.
inject_repository() { mount -t tmpfs -o ro away "$SCRATCH/repository"; }
end_repository() { umount --lazy "$SCRATCH/repository"; }
