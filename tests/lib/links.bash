# shellcheck shell=bash disable=SC2016,SC2034
# For tests of links between VMs. The snapshot "tools" is busybox with this machine's socat.

DB_ADDRESS=10.213.223.130

make_tools_snapshot() {
  boot_box
  mkdir -p tree/bin
  cp "$(command -v socat)" tree/bin
  ldd tree/bin/socat | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory tree
  local vm
  vm=$(aenv-vm start box)
  aenv-vm cp tree/. "$vm":/
  # Port 80 gives the VM's name, TCP port 7000 a digest of its input, and the other two their input.
  guest "$vm" 'mkdir /www; httpd -h /www -p 127.0.0.1:80'
  aenv-vm exec -d "$vm" -- socat -t 60 TCP-LISTEN:7000,fork EXEC:sha256sum
  aenv-vm exec -d "$vm" -- socat TCP-LISTEN:7002,fork PIPE
  aenv-vm exec -d "$vm" -- socat UDP-RECVFROM:7000,bind=127.0.0.1,fork PIPE
  wait_for 30 guest "$vm" 'test "$(netstat -ltun | grep -c :700)" = 3'
  aenv-snap create "$vm" --name tools
}

setup_file() {
  needs_kernel
  needs qemu-system-x86_64 busybox jq socat
  [[ -w /dev/net/tun ]] || skip "this user cannot open /dev/net/tun"
  seed_state make_tools_snapshot
}

setup() {
  common_setup
  choose_machine
  needs_private_network
}

# start_client NAME OPTION...
start_client() {
  in_network aenv-vm start tools --name "$@"
}

start_server() {
  start_client "$@"
  guest "$1" 'hostname >/www/index.html'
}

console_of() {
  echo "$AENV_STATE_DIR/vms/$(field "$1" .id)/console.log"
}

# link_refused VM 'NAME:PORT (PROTOCOL): REASON': both the console log and the denials say so.
link_refused() {
  assert_contains "$(<"$(console_of "$1")")" "aenv: refused $2"
  assert_contains "$(aenv-net denials "$1" --json | jq -r '.[] | "\(.name):\(.port) (\(.protocol)): \(.reason)"')" "$2"
}
