# shellcheck shell=bash disable=SC2034,SC2154
# What the tests and the benchmark of peers share. Load it after registry.bash and cluster.bash.

# Makes docker-registry the cluster's repository. Call it after make_hub.
start_origin() {
  export AENV_REPOSITORY=docker://$HUB:5000/templates AENV_PLAIN_HTTP_REGISTRIES=$HUB:5000
  start_registry 5000 REGISTRY_HTTP_ADDR=0.0.0.0:5000
}

# origin_bytes: the bodies of all that the registry has answered since the last call, by its own log.
origin_bytes() {
  await_registry_log
  awk '$6 == "\"GET" && $7 ~ "^/v2/" { bytes += $10 } END { print bytes + 0 }' "$SCRATCH/background.log"
  : >"$SCRATCH/background.log"
}

# at_once COMMAND NODE...: fails if it does for any.
at_once() {
  local node pid pids=()
  for node in "${@:2}"; do
    "$1" "$node" 3>&- &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || return; done
}
