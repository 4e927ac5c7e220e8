#!/usr/bin/env bats
# Runs every example that --help prints.
load ../lib/helpers
load ../lib/vm
load ../lib/images
load ../lib/commands
load ../lib/cluster
load ../lib/examples

# run_examples PROGRAM...
run_examples() {
  local program command example failed=0
  local -A seen
  needs_private_network
  if [[ " $* " == *" aenv-gateway "* ]]; then AENV_ETCD=http://127.0.0.1:2379 start_etcd; fi
  for program; do
    while read -ra command; do
      example=$("${command[@]}" --help | sed -n '/^Example:/,/^$/s/^  //p')
      assert_contains "$example" aenv
      [[ ! ${seen[$example]-} ]] || continue
      seen[$example]=1
      run_example "${command[*]}" "$example" || failed=1
    done < <(commands_under "$program")
  done
  ((EXAMPLES_RUN >= $# && !failed))
}

@test "the examples of aenv-vm work" {
  run_examples aenv-vm
}

@test "the examples of aenv-lsmt and aenv-ublkd work" {
  needs_fuse
  run_examples aenv-lsmt aenv-ublkd
}

@test "the examples of the commands that move and keep layers work" {
  run_examples aenv-{pull,push,repo,cache,store}
}

@test "the examples of every other command work" {
  local others
  mapfile -t others < <(programs | grep -vxE 'aenv-(vm|lsmt|ublkd|pull|push|repo|cache|store)')
  run_examples "${others[@]}"
}
