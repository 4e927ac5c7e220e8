# shellcheck shell=bash disable=SC2004,SC2034,SC2154,SC2317
# The jobs that scripts/stress/cluster breaks. For each NAME, `before_NAME` chooses `sandbox` and its node `home`,
# and `do_NAME` makes one attempt. Once the fault is over, `finish_NAME` does what a client would do to be sure, and
# `after_NAME` notes what has been achieved.

jobs=(create pause resume move drain stop kill)

# gets STATUSES METHOD PATH [CURL-OPTION...]: STATUSES is a regular expression.
gets() { request "${@:2}" 2>>requests.log && [[ $code =~ ^($1)$ ]]; }

# create_from TEMPLATE KEY [CURL-OPTION...]: sets `created`.
create_from() {
  gets 201 POST /v2/sandboxes --data "{\"templateID\": \"$1\", \"timeout\": 3600}" --header "Idempotency-Key: $2" "${@:3}" &&
    created=$(jq -r .sandboxID reply)
}

remove() { gets '204|404' DELETE "/sandboxes/$1"; }
forget() { unset "counter[$1]" "stored[$1]" "paused[$1]"; }

get_binding() { etcdctl get --print-value-only "/aenv/default/sandboxes/$sandbox" >binding 2>>requests.log && [[ -s binding ]]; }
read_binding() { must "read the binding of $sandbox" get_binding; }
find_home() { read_binding && home=$(jq -r .node binding); }

# Any of at least two, in whatever state.
choose_sandbox() {
  local ids
  while ((${#counter[@]} < 2)); do
    must "create a sandbox" create_from base "spare-$RANDOM-$round"
    set_counter "$created" 1
  done
  read -ra ids < <(known_sandboxes)
  sandbox=${ids[RANDOM % ${#ids[@]}]}
  find_home
}

choose_running() {
  choose_sandbox
  [[ ${paused[$sandbox]-} ]] || return 0
  finish_resume
  after_resume
  find_home
}

before_create() {
  while ((${#counter[@]} > 3)); do before_kill && finish_kill && after_kill; done
  sandbox=none home=${nodes[RANDOM % 3]}
}
do_create() { create_from base "round-$round" --header "Aenv-Node: $home"; }
finish_create() { must "create a sandbox" create_from base "round-$round"; }
after_create() { set_counter "$created" 1; }

before_pause() { choose_running; }
do_pause() { gets '204|409' POST "/sandboxes/$sandbox/pause"; }
finish_pause() { must "pause $sandbox" do_pause; }
after_pause() {
  read_binding
  [[ $(jq -r .stored binding) == sha256:* ]] || wrong "the pause of $sandbox was acknowledged, but it is not stored"
  stored[$sandbox]=${counter[$sandbox]} paused[$sandbox]=1
}

before_resume() {
  choose_sandbox
  [[ ${paused[$sandbox]-} ]] && return
  finish_pause
  after_pause
}
do_resume() { gets '200|201' POST "/sandboxes/$sandbox/connect" --data '{"timeout": 3600}'; }
finish_resume() { must "resume $sandbox" do_resume; }
after_resume() { unset "paused[$sandbox]"; }

# A stored sandbox resumes elsewhere when its node does not answer.
before_move() {
  before_resume
  end_process KILL "${NODE_PID[$home]}"
}
do_move() { do_resume; }
finish_move() { finish_resume; }
after_move() { after_resume; }

before_drain() { choose_running; }
do_drain() { gets 200 POST "/nodes/$home/drain?timeout=5"; }
finish_drain() {
  must "drain node $home" is_drained
  must "end the drain" gets 204 DELETE "/nodes/$home/drain"
}
is_drained() { do_drain && is '{}' jq -c .stayed reply; }
after_drain() { :; }

# Whatever else fails, a node that is told to stop leaves nothing running, unless it is itself killed.
before_stop() { choose_running; }
do_stop() {
  kill "${NODE_PID[$home]}" && wait_for 60 process_gone "${NODE_PID[$home]}" &&
    in_node "$home" aenv-vm ls -q --filter state=running >left-running
}
finish_stop() {
  [[ $fault =~ ^(step|server|host)$ || ! -s attempt/left-running ]] || wrong "it left $(<attempt/left-running) running"
}
after_stop() { :; }

before_kill() { choose_sandbox; }
do_kill() { remove "$sandbox"; }
finish_kill() { must "remove $sandbox" do_kill; }
after_kill() {
  forget "$sandbox"
  must "see the last pause of $sandbox refused" gets 404 POST /v2/sandboxes --data "{\"templateID\": \"paused-$sandbox\"}"
}
