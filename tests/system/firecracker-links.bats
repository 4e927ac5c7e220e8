#!/usr/bin/env bats
# Links of a VM whose TAP is in the jail of its VMM, against a stand-in for Firecracker.

load ../lib/helpers
load ../lib/fake-firecracker

pull_box() { aenv-pull "oci:$(busybox_image)" --name box >/dev/null; }

setup_file() { seed_state pull_box; }

@test "packets from Firecracker's own TAP come to its links, with an uplink and without" {
  [[ -e /dev/net/tun ]] || skip "this host has no /dev/net/tun"
  needs_private_network
  online=(in_network nsenter --target "$HOST" --mount)
  "${online[@]}" aenv-vm start box --cold --name db
  "${online[@]}" aenv-vm start box --cold --name alone --link db
  "${online[@]}" aenv-fork alone --name connected --net nat
  aenv-vm rm db
  link_refused() { aenv-net denials "$1" | grep -q 'link db: its VM has been removed'; }
  for vm in alone connected; do
    ask "$vm" udp 10.213.223.130 hello
    wait_for 10 link_refused "$vm"
  done
  succeeds "${online[@]}" aenv-vm rm --all
}
