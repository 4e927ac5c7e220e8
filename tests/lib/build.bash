# shellcheck shell=bash disable=SC2154
# For tests of aenv-build. Load it after helpers and vm.

# dockerfile LINE...: one that begins from the busybox image.
dockerfile() {
  printf '%s\n' 'FROM box' "$@" >Dockerfile
}

# file_of REF PATH
file_of() {
  aenv-lsmt get "$1" --path "$2"
}

id_of() {
  aenv-store inspect "$1" | jq -r .id
}

# builds STEPS OPTION...: succeeds, with an R in STEPS for each step that ran and a C for each from the cache.
builds() {
  succeeds "${NETWORK_ENTRY[@]}" aenv-build --json "${@:2}"
  # shellcheck disable=SC2016
  assert_json '.steps | map(if .cached then "C" else "R" end) | join("") == $steps' --arg steps "$1"
}

# From here on, $BOOTS has a line for each VM that starts.
log_boots() {
  export AENV_HOOKS=$SCRATCH/hooks BOOTS=$SCRATCH/boots
  mkdir -p "$AENV_HOOKS"
  # shellcheck disable=SC2016
  printf '#!/bin/sh\necho "$2" >>"$BOOTS"\n' >"$AENV_HOOKS/start"
  chmod +x "$AENV_HOOKS/start"
  : >"$BOOTS"
}

assert_boots() {
  assert_equal "$(wc -l <"$BOOTS")" "$1"
}

# A step that stands still, once it has said so, until open_gate.
# shellcheck disable=SC2034
GATE='mkfifo /dev/gate && echo at the gate && cat /dev/gate'

at_gate_or_gone() {
  grep -qs '| at the gate' "$2" || process_gone "$1"
}

# wait_at_gate PID LOG: those of `aenv-build --verbose`.
wait_at_gate() {
  wait_for 120 at_gate_or_gone "$@"
  assert_contains "$(cat "$2")" '| at the gate'
}

open_gate() {
  guest "$(aenv-vm ls -q --filter label=aenv-build)" ': >/dev/gate'
}
