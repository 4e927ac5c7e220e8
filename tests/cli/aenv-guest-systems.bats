#!/usr/bin/env bats
# Debian's Docker, podman and systemd in a guest, each with its defaults. recipes-systems.bats has the whole jobs.
# shellcheck disable=SC2016,SC2034
BATS_TEST_TIMEOUT=900
load ../lib/helpers
load ../lib/vm

pull_system() {
  choose_machine
  aenv-pull "oci:$1" --name system
}

setup_file() {
  local layout
  needs_kernel
  needs qemu-system-x86_64 jq
  layout=$("$ROOT/tests/images/make-system-image" --if-cached) || skip "run tests/images/make-system-image first"
  seed_state pull_system "$layout"
}

setup() {
  common_setup
  choose_machine
  export AENV_MEMORY=1G
}

# What a container runs to serve the file /tmp/page on port 80.
SERVE='echo from-the-container >/tmp/page; exec httpd -f -h /tmp'

@test "podman's containers, as root and rootless, run on in a snapshot's clone" {
  local user port=8080
  aenv-vm start system --name a
  for user in root ci; do
    aenv-vm exec a -u $user -- sh -ec "podman import -q /busybox.tar busybox
      podman run -d --name web -p $((port++)):80 busybox sh -c '$SERVE'"
  done
  guest a 'grep -q " /var/lib/containers/.* overlay " /proc/mounts; ip link show type bridge | grep podman'
  aenv-snap create a --name running
  aenv-vm rm a
  aenv-vm start running --name b
  for port in 8080 8081; do
    wait_for 60 guest b "busybox wget -qO- 127.0.0.1:$port/page | grep from-the-container"
  done
  assert_equal "$(aenv-vm exec b -u ci -- podman exec web cat /tmp/page)" from-the-container
}

@test "systemd boots and runs a unit, which lives on in a fork, and kmod and Docker find the modules" {
  aenv-vm start system --name a --init systemd
  assert_equal "$(guest a 'systemctl is-system-running; cat /proc/1/comm')" $'running\nsystemd'
  guest a 'systemd-run --unit web busybox httpd -f -p 8080 -h /etc'
  run -1 aenv-fork a --repeat 1 -- systemd-run --wait --unit shop false
  assert_contains "$output" "# systemd has failed units: shop.service"
  [[ -s aenv-results/1/run-1/journal.log ]]
aenv-fork a --name b --drive system:/data:ro
  wait_for 60 guest b 'busybox wget -qO- 127.0.0.1:8080/hostname | grep -x b'
  assert_equal "$(guest b 'systemctl show -P MainPID web')" "$(guest a 'pidof busybox')"
  guest b 'systemd-run --wait --unit look ls /data/busybox.tar'
  wait_for 60 guest b 'journalctl -b -u look -o cat | grep -x /data/busybox.tar'

  guest b 'modprobe -a br_netfilter fs-squashfs block-major-7-0 ext4; lsmod | grep "^bridge .* br_netfilter"
    test "$(modinfo -F name rtnl-link-veth)" = veth; modprobe -r br_netfilter'
  exits 1 'Module no-such not found' guest b 'modprobe no-such'

  assert_equal "$(guest b 'systemctl start docker; docker info -f "{{.Driver}} {{.MemoryLimit}}"')" "overlay2 true"

  guest b 'systemctl poweroff' || true
  wait_for 200 state_is b failed
  assert_contains "$(cat "$AENV_STATE_DIR/vms/$(field b .id)/console.log")" "powered off"
}
