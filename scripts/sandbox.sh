# shellcheck shell=bash
# What tests, benchmarks and the demo share: waiting, background servers, a network with no route out, and
# clearing up after a state directory. Source it, and set SCRATCH to a folder of your own.

# wait_for SECONDS COMMAND...: repeats COMMAND until it succeeds. In the guest of scripts/nested all is slower.
wait_for() {
  local limit=$(($1 * (${NESTED_GUEST:-0} ? 5 : 1)))
  local end=$((SECONDS + limit))
  shift
  until "$@"; do
    if ((SECONDS > end)); then
      echo "still false after $limit s: $*" >&2
      return 1
    fi
    sleep 0.02
  done
}

# process_gone PID: a zombie counts as gone, since not every container's first process reaps.
process_gone() {
  local stat
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 0
  [[ ${stat##*) } == [ZX]* ]]
}

# start_time PID: tells a process from a later one that was given the same number. It is empty if there is none.
start_time() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 0
  read -ra fields <<<"${stat##*) }"
  echo "${fields[19]}"
}

# background COMMAND...: runs a program until stop_background, inside the private network if there is one.
# Its PID is left in $!, and what it prints in $SCRATCH/background.log.
background() {
  "${NETWORK_ENTRY[@]}" "$@" </dev/null >>"$SCRATCH/background.log" 2>&1 3>&- 4>&- &
  echo "$! $(start_time $!)" >>"$SCRATCH/background.pids"
  disown $!
}

# is_in_background PID: false once the number has gone to a process that we did not start.
is_in_background() {
  grep -qsxF "$1 $(start_time "$1")" "$SCRATCH/background.pids"
}

stop_background() {
  [[ -f $SCRATCH/background.pids ]] || return 0
  local pid
  for pid in $(tac "$SCRATCH/background.pids" | cut -d' ' -f1); do
    is_in_background "$pid" || continue
    kill "$pid" 2>/dev/null || continue
    wait_for 3 process_gone "$pid" 2>/dev/null || kill -KILL "$pid" 2>/dev/null || true
  done
  rm "$SCRATCH/background.pids"
  NETWORK_ENTRY=()
}

NETWORK_ENTRY=()

# Nothing may ask a real cloud metadata service for keys. The variable of AWS is for every program that knows it. Our
# own setting also reaches the processes that callers share, which keep no other variables. The user's own AWS
# profiles are hidden too, since they may name a role or a program that asks a real service.
keep_off_cloud_metadata() {
  export AWS_EC2_METADATA_DISABLED=true AENV_METADATA_PROBE=off AWS_{CONFIG,SHARED_CREDENTIALS}_FILE=/dev/null
  unset "${!AWS_CONTAINER_@}" AWS_EC2_METADATA_SERVICE_ENDPOINT AWS_WEB_IDENTITY_TOKEN_FILE AWS_PROFILE
}
keep_off_cloud_metadata

# A guest with a network changes the firewall of the namespace that it is started in, and can reach what that can.
# From here on a guest has none unless it asks, and cannot get one outside the private network.
keep_guests_offline() {
  export AENV_NET=none AENV_NET_UPLINK=none
  export AENV_URL='' XDG_CONFIG_HOME=$SCRATCH/config # and no command goes to the user's own server
  keep_off_cloud_metadata
}

# Makes a network namespace that has only loopback, for in_network and background. Fails if the host forbids it.
make_private_network() {
  local make=(unshare --net) enter=(--net)
  if ((EUID != 0)); then
    make+=(--map-current-user --keep-caps)
    enter+=(--user --preserve-credentials)
  fi
  "${make[@]}" true || return
  rm -f "$SCRATCH/network.up"
  # shellcheck disable=SC2016
  PATH=$PATH:/usr/sbin background "${make[@]}" \
    sh -c 'ip link set lo up && : >"$0" && exec sleep infinity' "$SCRATCH/network.up"
  NETWORK_ENTRY=(nsenter --target $! "${enter[@]}" env -u AENV_NET_UPLINK)
  wait_for 10 test -e "$SCRATCH/network.up"
}

in_network() {
  : "${NETWORK_ENTRY[0]:?make the private network first}"
  "${NETWORK_ENTRY[@]}" "$@"
}

# listening PORT: whether a server in the private network accepts connections.
listening() {
  in_network bash -c ": </dev/tcp/127.0.0.1/$1" 2>/dev/null
}

# stop_state DIR [PREFIX...]: removes the VMs of a state directory and stops its daemon, as a user would.
stop_state() {
  local state=${1:?name the state directory} status=0
  shift
  if compgen -G "$state/vms/*" >/dev/null; then
    timeout 60 "$@" aenv-vm rm --state-dir "$state" --all -f || status=1
  fi
  if compgen -G "$state/run/*" >/dev/null && command -v aenv-ublkd >/dev/null; then
    timeout 60 "$@" aenv-ublkd stop --force --state-dir "$state" || status=1
  fi
  if [[ -S $state/run/fetch/socket ]]; then
    timeout 60 "$@" aenv-cache stop --state-dir "$state" || status=1
  fi
  return "$status"
}

# use_scratch_state PREFIX: makes SCRATCH, a new folder whose path begins with PREFIX, and uses a state directory in
# it, with guests offline. Both are cleared up when the shell exits.
use_scratch_state() {
  SCRATCH=$(mktemp -d "$1.XXXXXX") || exit
  export AENV_STATE_DIR=$SCRATCH/state
  keep_guests_offline
  trap 'stop_state "$AENV_STATE_DIR"; rm -rf "$SCRATCH"' EXIT
}

# From here on every program that we start, and all that it starts, carries a mark that no other process has. Shared
# processes keep it too, since it is named like a setting.
mark_processes() {
  export AENV_SCRATCH_MARK=$SCRATCH
}

marked_processes() {
  env -u AENV_SCRATCH_MARK grep -lszxF "AENV_SCRATCH_MARK=$SCRATCH" /proc/[0-9]*/environ |
    env -u AENV_SCRATCH_MARK cut -d/ -f3
}

no_marked_processes() {
  [[ -z $(marked_processes) ]]
}

# mounts_under DIR: deepest first. An empty DIR is refused, since it would match every mount of the host.
mounts_under() {
  local folder=${1:?name the folder} point
  while read -r _ _ _ _ point _; do
    printf -v point %b "${point//\\/\\0}"
    if [[ $point == "$folder"/* ]]; then echo "$point"; fi
  done </proc/self/mountinfo | sort -r
}

# clear_leftovers DIR: ends marked processes and unmounts what is under DIR. Fails if there was anything.
clear_leftovers() {
  local folder=${1:?name the folder} status=0 pid point
  if ! wait_for 5 no_marked_processes 2>/dev/null; then
    for pid in $(marked_processes); do
      echo "process left behind: $pid $(tr '\0' ' ' <"/proc/$pid/cmdline")" >&2
      kill -KILL "$pid" || true
    done
    status=1
  fi
  while read -r point; do
    echo "mount left behind: $point" >&2
    umount --lazy "$point" 2>/dev/null || fusermount3 -uz "$point" || true
    status=1
  done < <(mounts_under "$folder")
  return "$status"
}
