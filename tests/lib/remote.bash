# shellcheck shell=bash disable=SC2034,SC2154
# For tests of the commands against a real aenv-api. Load it after helpers, vm and api. A plain command works on the
# node's state directory, and one after `remote` is a client's, which has none.

setup_file() {
  needs_kernel
  needs qemu-system-x86_64 busybox jq curl
  seed_state boot_box
}

setup() { api_setup; }

teardown() {
  local failed=0
  refute test -e "$SCRATCH/client" || failed=1
  api_teardown && return "$failed"
}

# serve [OPTION...]: starts aenv-api, and points `remote` at it.
serve() {
  start_api "$@"
  point_at "$API" "$E2B_API_KEY"
}

# point_at URL KEY. In the background, write "${REMOTE[@]}" COMMAND, whose PID is the command's own.
point_at() {
  CLIENT=("${NETWORK_ENTRY[@]}" env "AENV_STATE_DIR=$SCRATCH/client")
  REMOTE=("${CLIENT[@]}" "AENV_URL=$1" "AENV_API_KEY=$2")
}

remote() {
  "${REMOTE[@]}" "$@"
}

# The same without the two variables.
client() {
  "${CLIENT[@]}" "$@"
}

# same COMMAND...: it prints the same and exits the same for a client as on the node, and no signal ends it.
same() {
  local expected
  status=0
  output=$("$@" 2>&1) || status=$?
  expected="$status $output" status=0
  output=$(remote "$@" 2>&1) || status=$?
  { assert_equal "$status $output" "$expected" && ((status < 128)); } || complain "$*"
}

vm_count_is() {
  local vms
  vms=$(aenv-vm ls -q) && [[ $(wc -w <<<"$vms") == "$1" ]]
}

# attached_count_is NUMBER VM WORD: that many commands with the word are attached there.
attached_count_is() {
  local commands
  commands=$(aenv-vm ps "$2") && [[ $(grep -c "attached .*$3" <<<"$commands") == "$1" ]]
}
