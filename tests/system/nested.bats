#!/usr/bin/env bats

# The files in tests/nested need ublk or KVM. They run here, all in one guest unless this host has both.
# shellcheck disable=SC2034
BATS_TEST_TIMEOUT=1500
load ../lib/helpers

@test "the tests that need ublk or KVM pass on a host that has them" {
  needs_kernel
  needs dpkg-query fio
  # On a busy host, a guest that runs KVM under emulation can freeze whole. Only that earns a second try.
  for _ in 1 2; do
    # The inner Bats must not take itself for a part of this one.
    run env -i "HOME=$HOME" "PATH=${PATH#"$BATS_LIBEXEC:"}" "BUILD=$BUILD" "AENV_SCRATCH_MARK=$AENV_SCRATCH_MARK" \
      ${XDG_CACHE_HOME:+"XDG_CACHE_HOME=$XDG_CACHE_HOME"} \
      "$ROOT/scripts/nested" --timeout 20m -- bats --tap --timing --print-output-on-failure tests/nested
    printf '# %s\n' "${lines[@]}" >&3
    ((status == 75)) || break
  done
  ((status == 0))
  assert_contains "$output" $'\nok '
}
