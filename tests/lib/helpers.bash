# shellcheck shell=bash disable=SC2034,SC2154
# Every Bats file begins with `load ../lib/helpers`. Each test then runs in an empty folder of its own, with the
# built programs in PATH and a new state directory, and fails if it leaves a process or a mount behind.
# A file with a setup or teardown of its own calls common_setup or common_teardown from it.
# scripts/sandbox.sh adds wait_for, process_gone, background, in_network and listening.

bats_require_minimum_version 1.8.0

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
BUILD=$(cd "$ROOT" && realpath -m "${BUILD:-build}")
PATH=$BUILD/bin:$BUILD/tests/tools:$PATH:/usr/sbin:/sbin
: "${BATS_TEST_TIMEOUT:=180}"
# shellcheck source=scripts/sandbox.sh
source "$ROOT/scripts/sandbox.sh"

# Longer than a socket address can be, with the characters that break careless quoting and QEMU's options.
STATE_NAME="state dir, with a name that is longer than any socket address could ever be, once a folder is added"
USER_ENTRY=()
unset USER_HOME WATCHDOG

setup() { common_setup; }
teardown() { common_teardown; }

# enter_scratch DIR: works in DIR, cut off from the settings of whoever runs the tests.
enter_scratch() {
  SCRATCH=$1
  mkdir -p "$SCRATCH/work"
  cd "$SCRATCH/work" || return
  unset "${!AENV_@}" {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY NO_COLOR
  export AENV_STATE_DIR=$SCRATCH/$STATE_NAME DOCKER_CONFIG=$SCRATCH/docker LC_ALL=C.UTF-8
  keep_guests_offline
}

# Debian 12's Bats takes a skip in setup_file for a failure. So there it is only noted, for each test to act on.
if [[ $0 == */bats-exec-file ]]; then
  skip() { export FILE_SKIPPED=${FILE_SKIPPED:-$1}; }
fi

# This cannot wait for the setup. Bats also runs the teardown of a test that skips or is interrupted before
# common_setup, and that teardown would then clear up the state directory of whoever runs the tests.
if [[ $0 == */bats-exec-test ]]; then enter_scratch "$BATS_TEST_TMPDIR"; fi

common_setup() {
  mark_processes
  [[ -z ${FILE_SKIPPED-} ]] || skip "$FILE_SKIPPED"
  start_watchdog
  if [[ -d $BATS_FILE_TMPDIR/$STATE_NAME ]]; then cp -a "$BATS_FILE_TMPDIR/$STATE_NAME" "$AENV_STATE_DIR"; fi
}

# At its time limit Bats ends only the test's own children, and then waits for ever on a grandchild that holds a
# pipe. So just before, this says what every process of the test is waiting for, and ends them all.
start_watchdog() {
  ((BATS_TEST_TIMEOUT > 5)) || return 0
  mkfifo "$SCRATCH/silence"
  (
    trap - DEBUG ERR
    set +e
    due=$((SECONDS + BATS_TEST_TIMEOUT - 4))
    while read -rt 1 <>"$SCRATCH/silence"; kill -0 $$; do
      ((SECONDS >= due)) || continue
      [[ -e $SCRATCH/hang.log ]] || describe_hang &>"$SCRATCH/hang.log"
      for pid in $(marked_processes); do kill -KILL "$pid"; done
    done
  ) </dev/null &>/dev/null 3>&- 4>&- &
  WATCHDOG=$!
  disown "$WATCHDOG"
}

describe_hang() {
  echo "the test did not end in time"
  ps -L -o pid,stat,pcpu,wchan:24,comm -p "$(marked_processes | paste -sd,)"
  tail -n 20 "$SCRATCH/$STATE_NAME"*/vms/*/console.log
}

# Fails if it has had to act.
stop_watchdog() {
  if [[ -n ${WATCHDOG-} ]]; then kill -KILL "$WATCHDOG" 2>/dev/null || true; fi
  ! cat "$SCRATCH/hang.log" 2>/dev/null
}

common_teardown() {
  local failed=0 state
  stop_watchdog || failed=1
  for state in "$SCRATCH/$STATE_NAME"*; do stop_state "$state" || failed=1; done
  if [[ -n ${USER_HOME-} ]]; then stop_state "$USER_HOME/$STATE_NAME" "${USER_ENTRY[@]}" || failed=1; fi
  stop_background
  clear_leftovers "$SCRATCH" || failed=1
  cd /
  if [[ -n ${USER_HOME-} ]]; then
    clear_leftovers "$USER_HOME" || failed=1
    rm -rf "$USER_HOME"
  fi
  if [[ -z ${BATS_TEST_COMPLETED-} && -s $SCRATCH/background.log ]]; then tail -n 20 "$SCRATCH/background.log"; fi
  # Bats keeps its folders until the whole run ends, which would add up to many disk images.
  if [[ $SCRATCH == "${BATS_TEST_TMPDIR-}" ]]; then
    chmod -R u+rwX "$SCRATCH" && rm -rf "${SCRATCH:?}/work" "${SCRATCH:?}/$STATE_NAME"*
  fi
  return "$failed"
}

# seed_state COMMAND...: for setup_file. Every test of the file starts with a copy of the state directory that
# COMMAND (often a function) made. Files that it made are in $BATS_FILE_TMPDIR/work.
seed_state() {
  [[ -z ${FILE_SKIPPED-} ]] || return 0
  enter_scratch "$BATS_FILE_TMPDIR"
  mark_processes
  "$@"
  common_teardown
}

# other_state NAME: prints the path of one more state directory, which is cleared up like the first.
other_state() {
  echo "$SCRATCH/$STATE_NAME $1"
}

# --- Assertions
#
# A command that crashes prints nothing and fails, so no check may be satisfied by either of those alone. The status
# of "$(COMMAND)" is lost when it is an argument, and so is that of all but the last command of a pipeline.
# scripts/check-assertions finds the usual mistakes.

# Prints what the last `run` saw after a message, and fails.
complain() {
  printf '%s\nstatus: %s\nstdout: %s\nstderr: %s\n' "$1" "${status-}" "${output-}" "${stderr-}" >&2
  return 1
}

# succeeds COMMAND...: status 0 and nothing on stderr. Sets $output and $lines.
succeeds() {
  run --separate-stderr "$@"
  [[ $status == 0 && -z $stderr ]] || complain "expected quiet success from: $*"
}

# fails STATUS TEXT COMMAND...: that status, and one line on stderr that names a command and holds TEXT.
fails() {
  local expected=$1 text=$2
  shift 2
  run --separate-stderr "$@"
  [[ $status == "$expected" && $stderr == aenv*': '* && $stderr != *$'\n'* && $stderr == *"$text"* ]] ||
    complain "expected status $expected and one line with '$text' from: $*"
}

# exits STATUS TEXT COMMAND...: for the refusals of other programs, on the host or in a guest. STATUS may list
# alternatives, as in "52|56", and TEXT must be in stdout or stderr. A command in a dead VM has the status 125.
exits() {
  local output status=0 stderr=''
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status =~ ^($1)$ && $output == *"$2"* ]] || complain "expected status $1 and '$2' from: ${*:3}"
}

# prints_nothing COMMAND...: status 0 and nothing on stdout. If COMMAND is a function, every command of its pipelines
# must succeed.
prints_nothing() {
  local output status=0 stderr=''
  output=$(set -o pipefail && "$@") || status=$?
  [[ $status == 0 && -z $output ]] || complain "expected success and no output from: $*"
}

# assert_empty "$VARIABLE": for text from a command whose status has been checked.
assert_empty() {
  [[ -z $1 ]] && return
  printf 'expected nothing\n  actual: %s\n' "$1" >&2
  return 1
}

# assert_equal ACTUAL EXPECTED: EXPECTED must not be empty, or two commands that both crashed would agree.
assert_equal() {
  [[ $2 && $1 == "$2" ]] && return
  printf 'expected: %s\n  actual: %s\n' "${2:-(an empty value, which assert_equal never accepts)}" "$1" >&2
  return 1
}

# assert_differs ONE OTHER: neither may be empty.
assert_differs() {
  [[ $1 && $2 && $1 != "$2" ]] && return
  printf 'expected two different values\n    one: %s\n  other: %s\n' "$1" "$2" >&2
  return 1
}

# assert_contains TEXT PART: PART must not be empty.
assert_contains() {
  [[ $2 && $1 == *"$2"* ]] && return
  printf 'expected to find: %s\n              in: %s\n' "$2" "$1" >&2
  return 1
}

# refute grep|test|compgen|cmp ARGUMENT...: it answers "no", with status 1. Any other status is an error, such as a
# missing file. Bats ignores a failing `! COMMAND`.
refute() {
  local status=0
  "$@" || status=$?
  ((status == 1)) && return
  echo "expected status 1, not $status, from: $*" >&2
  return 1
}

# json_holds FILTER [JQ-OPTION...]: the filter is true of stdin. The status of jq 1.6 alone would not do, because it
# is 0 when the input is empty.
json_holds() {
  local results
  results=$(jq --exit-status "${@:2}" "$1") && [[ $results ]]
}

# assert_json FILTER [JQ-OPTION...]: the filter is true of $output.
assert_json() {
  json_holds "$@" <<<"$output" || complain "expected to be true: $1"
}

# --- What a test needs

# needs PROGRAM...
needs() {
  local program
  for program; do command -v "$program" >/dev/null || skip "$program is not installed; run scripts/setup test"; done
}

needs_fuse() {
  [[ -r /dev/fuse && -w /dev/fuse ]] || skip "this user cannot open /dev/fuse"
}

needs_kernel() {
  [[ -d $BUILD/libexec/aenv/kernel ]] || skip "the build has no guest kernel"
}

# unpack_kernel TREE: the packages that scripts/fetch-kernel has fetched, which it leaves in KERNEL_PACKAGES. Fails if
# there are none that dpkg can read.
unpack_kernel() {
  local package
  mapfile -t KERNEL_PACKAGES < <("$ROOT/scripts/fetch-kernel" --if-cached)
  [[ ${KERNEL_PACKAGES[0]-} == *.deb ]] || return
  for package in "${KERNEL_PACKAGES[@]}"; do dpkg-deb --extract "$package" "$1"; done
}

# needs_shared PATH: sets $SHARED to the folder of reference material beside the checkout.
needs_shared() {
  SHARED=$(dirname "$ROOT")/shared
  [[ -e $SHARED/$1 ]] || skip "../shared/$1 is absent"
}

# From here on, `background` servers and `in_network` commands share a network that has only loopback.
needs_private_network() {
  make_private_network || skip "this user cannot make a network namespace"
}

# busybox_image: prints the path of a small OCI layout (tag "latest"), made once for the whole run. Do not change it.
busybox_image() {
  local layout=$BATS_RUN_TMPDIR/busybox-image
  # shellcheck disable=SC2016
  flock "$layout.lock" sh -c '[ -e "$1" ] || "$0" "$1"' "$ROOT/scripts/make-busybox-image" "$layout" && echo "$layout"
}

# --- A user who is not root

# Moves the test into a folder that `as_user` can use, with a new state directory and a copy of the programs:
# such a user may be unable to read the checkout. Make or copy the test's input after this.
become_user() {
  USER_HOME=$(mktemp -d /tmp/aenv-user.XXXXXX)
  cp -al "$BUILD"/{bin,libexec} "$USER_HOME" 2>/dev/null || cp -af "$BUILD"/{bin,libexec} "$USER_HOME"
  chmod -R a+rX "$USER_HOME"
  USER_ENTRY=(env "HOME=$USER_HOME" "PATH=$USER_HOME/bin:/usr/bin:/bin" "DOCKER_CONFIG=$USER_HOME/.docker")
  if ((EUID == 0)); then
    chown 65534:65534 "$USER_HOME"
    USER_ENTRY=(setpriv --reuid=65534 --regid=65534 --clear-groups "${USER_ENTRY[@]}")
  fi
  export AENV_STATE_DIR=$USER_HOME/$STATE_NAME
  cd "$USER_HOME" || return
}

as_user() {
  : "${USER_HOME:?call become_user first}"
  "${NETWORK_ENTRY[@]}" "${USER_ENTRY[@]}" "$@"
}
