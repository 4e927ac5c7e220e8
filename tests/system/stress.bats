#!/usr/bin/env bats
# A quick, seeded share of `make stress`.
# shellcheck disable=SC2034
BATS_TEST_TIMEOUT=600
load ../lib/helpers

# stress PART [ARGUMENT...]
stress() {
  needs_kernel
  run env "BUILD=$BUILD" "$ROOT/scripts/stress/$1" "${@:2}"
  printf '%s\n' "$output"
  [[ $output != skipped:* ]] || skip "${output#skipped: }"
  ((status == 0))
}

@test "kills, full disks and I/O errors at the steps that publish lose nothing" {
  SHARE=12 KILLS=40 stress faults pull push tag rollback remove gc volume restack snap fork pause resume unmount pool
  [[ $output =~ [1-9][0-9]*\ kills\ at\ steps,\ [1-9][0-9]*\ at\ random.*\ [1-9][0-9]*\ full.*\ [1-9][0-9]*\ I/O ]]
}

@test "many jobs at once keep guests' data, and leak nothing" {
  SOAK_SECONDS=8 stress soak
  assert_contains "$output" "family-3: "
}

@test "faults in a cluster's creates, pauses, moves and drains run no sandbox twice, and lose none that is stored" {
  stress cluster create:step pause:step move:leader drain:server
  assert_contains "$output" "4 faults in"
}

@test "what was printed outlasts a power cut" {
  CUTS=1 stress power-cut
  assert_contains "$output" "outlasted 1 cuts"
}
