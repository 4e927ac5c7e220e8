#!/usr/bin/env bats
# Long argument lists, under a cap on processor time that quadratic work would pass many times over.
# shellcheck disable=SC2016,SC2154

load ../lib/helpers

capped() { (ulimit -t 10 && exec "$@"); }

@test "long lists of options and operands are taken, or refused by name" {
  mapfile -t words < <(seq -f 'x%g' 40000)
  succeeds capped aenv-vm rm --force "${words[@]}"
  succeeds capped aenv-store rm --force "${words[@]}"
  succeeds capped aenv-vm ls "${words[@]/#/--filter=label=}"
  fails 2 "labels can take at most" capped aenv-vm start none "${words[@]/#/--label=}"
  fails 2 "at most 1024 rules" capped aenv-vm start none "${words[@]/#/--allow=a.}"
  fails 2 "too many letters" capped aenv-vm rm "-$(printf 'f%.0s' {1..2000})" x
}
