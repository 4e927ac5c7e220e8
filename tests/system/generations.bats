#!/usr/bin/env bats
# shellcheck disable=SC2016
# shellcheck disable=SC2034
BATS_TEST_TIMEOUT=${BATS_TEST_TIMEOUT:-600}
load ../lib/helpers
load ../lib/vm

setup_file() {
  needs_kernel
}

# Holds random data, and on request changes some of it and answers with its digest.
HOLDER='
import hashlib, os, random
data = bytearray(os.urandom(24 << 20))
os.mkfifo("/ask")
while True:
    change = open("/ask").read().strip()
    if change:
        at = random.SystemRandom().randrange(23 << 20)
        data[at : at + (1 << 20)] = os.urandom(1 << 19) + bytes(1 << 19)
    with open("/answer", "w") as answer:
        print(os.getpid(), hashlib.sha256(data).hexdigest(), file=answer)
'

# ask VM [change]
ask() {
  guest "$1" "echo ${2-} >/ask; cat /answer"
}

files() {
  guest "$1" 'sync; echo 3 >/proc/sys/vm/drop_caches; cd /work; sha256sum *'
}

three_generations() {
  local image parent=g0 generation child data written before
  image=$("$ROOT/tests/images/make-real-image" --if-cached) || skip "the real image is not made; run tests/images/make-real-image"
  aenv-vm start "$(aenv-pull "oci:$image")" --name g0 --memory 512M --cold
  guest g0 'mkdir /work; mkfifo /answer; head -c 1M /dev/urandom >/work/g0'
  aenv-vm exec -d g0 -- python3 -c "$HOLDER"
  wait_for 120 guest g0 'test -p /ask'

  for generation in 1 2 3; do
    data=$(ask "$parent" change) written=$(files "$parent")
    aenv-snap create "$parent" --name "s$generation"
    aenv-fork "s$generation" --name "g$generation"
    aenv-fork "$parent" --name "sibling$generation"
    for child in {g,sibling}"$generation"; do
      before=$EPOCHSECONDS
      succeeds guest "$child" 'od -An -N16 -tx1 /dev/urandom; date +%s'
      ((lines[1] >= before - 1 && lines[1] <= EPOCHSECONDS))
      echo "${lines[0]}" >>drawn
      assert_equal "$(files "$child")" "$written"
      assert_equal "$(ask "$child")" "$data"
      # The next child, and the parent, must see neither of these.
      guest "$child" 'head -c 1M /dev/urandom >"/work/$HOSTNAME"'
      assert_differs "$(ask "$child" change)" "$data"
    done
    assert_equal "$(ask "$parent")" "$data"
    assert_equal "$(files "$parent")" "$written"
    aenv-vm rm "$parent" "sibling$generation"
    parent=g$generation
  done
  assert_equal "$(sort -u drawn | wc -l)" 6
  assert_equal "$(guest g3 'ls /work' | xargs)" "g0 g1 g2 g3"
  assert_disk_is_sound s3
}

@test "a Python process lives on through three generations of snapshots and forks" {
  three_generations
}

@test "it does so on each of QEMU 7.2, 10 and 11 that is not this host's own" {
  local major
  for major in 7 10 11; do
    use_qemu "$major"
    [[ $AENV_QEMU != "$(command -v qemu-system-x86_64)" ]] || continue
    AENV_STATE_DIR=$(other_state "$major")
    mkdir "$major"
    (cd "$major" && three_generations)
    assert_contains "$(aenv-store inspect s3 | jq -r .guest.machine.vmm_version)" "$major."
    stop_state "$AENV_STATE_DIR"
  done
}
