#!/usr/bin/env bats
# What a guest's network needs of its host, and leaves there.
load ../lib/helpers
load ../lib/vm
load ../lib/network

# with_docker_rules IPTABLES: the shape of what Docker sets up.
with_docker_rules() {
  needs "$1"
  in_network sh -ec "echo 1 >/proc/sys/net/ipv4/ip_forward
    $1 -P FORWARD DROP
    $1 -N DOCKER-USER
    $1 -A FORWARD -j DOCKER-USER
    $1 -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
    $1 -A FORWARD -i docker0 ! -o docker0 -j ACCEPT
    $1 -A DOCKER-USER -d $OTHER -p tcp -j REJECT --reject-with tcp-reset
    $1 -t nat -A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE"
  # Tools that manage a firewall write it back in their own words.
  rewrite() { in_network sh -c "$1-save | $1-restore"; }
  rewrite "$1"
  before=$(host_state && in_network "$1" -S)
  mapfile -t vms < <(on_host aenv-fork -n 2 curl)
  reaches "${vms[0]}" good http://good.test
  refused "${vms[0]}" 7 http://other.test
  assert_equal "$(in_network "$1" -S | grep -c 'aenv-+')" 2
  rewrite "$1"
  vms+=("$(start curl)")
  reaches "${vms[2]}" good http://good.test
  assert_equal "$(in_network "$1" -S | grep -c 'aenv-+')" 2
  succeeds on_host aenv-vm rm "${vms[@]}"
  assert_equal "$({ host_state && in_network "$1" -S; } | sort)" "$(sort <<<"$before")"
}

@test "it works beside Docker's rules in iptables, and the operator's come first" {
  with_docker_rules iptables-nft
}

@test "it works beside Docker's rules in the older iptables" {
  with_docker_rules iptables-legacy
}

@test "the last VM leaves nothing on the host, however it goes" {
  before=$(host_state)
  first=$(start curl)
  second=$(start curl)
  assert_differs "$(host_state)" "$before"
  succeeds on_host aenv-vm rm "$first"
  reaches "$second" good "http://$GOOD"
  succeeds on_host aenv-vm pause "$second"
  assert_equal "$(host_state)" "$before"

  on_host aenv-vm resume "$second"
  kill -KILL "$(jq -r '.supervisor | split("/")[0]' "$AENV_STATE_DIR/vms/$second/vm.json")"
  wait_for 10 state_is "$second" lost
  succeeds on_host aenv-vm rm "$second"
  assert_equal "$(host_state)" "$before"

  succeeds on_host aenv run curl --allow good.test -- curl -s http://good.test
  assert_equal "$output" good
  assert_equal "$(host_state)" "$before"
}

@test "after a reload of the firewall the next start mends it, and the last VM still leaves nothing" {
  before=$(host_state)
  first=$(start curl)
  in_network nft flush ruleset
  refused "$first" 7 "http://$PRIVATE"
  second=$(start curl)
  reaches "$first" good "http://$GOOD"
  assert_contains "$(in_network nft list set ip aenv borrowed)" eth0
  in_network nft flush ruleset
  succeeds on_host aenv-vm rm "$first" "$second"
  assert_equal "$(host_state)" "$before"
}

@test "a host's link with a small MTU carries large downloads" {
  in_network ip link set eth0 mtu 1300
  # The world's link then drops what is too large without a word, as many tunnels do.
  "${WORLD[@]}" ip link set eth0 gso_max_segs 1
  head -c 100000 /dev/urandom >www/good/large
  vm=$(start curl)
  assert_equal "$(curl_in "$vm" --max-time 5 "http://$GOOD/large" | sha256sum)" "$(sha256sum <www/good/large)"
}

@test "the host becomes a router for its neighbours only if its operator makes it one" {
  background unshare --net sh -c ': >neighbour.up; exec sleep infinity'
  neighbour=$!
  wait_for 10 test -e neighbour.up
  in_network sh -ec "ip link add lan type veth peer name lan netns $neighbour
    ip address add 192.168.7.1/24 dev lan; ip link set lan up"
  nsenter -t "$neighbour" -n sh -ec 'ip address add 192.168.7.2/24 dev lan; ip link set lan up
    ip route add default via 192.168.7.1'
  "${WORLD[@]}" ip route add 192.168.7.0/24 via "$HOST"
  vm=$(start curl)
  reaches "$vm" good "http://$GOOD"
  exits 28 'timed out' nsenter -t "$neighbour" -n curl -sS --max-time 1 "http://$GOOD"
  in_network sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
  start curl
  routed() { assert_equal "$(nsenter -t "$neighbour" -n curl -s --max-time 5 "http://$GOOD")" good; }
  routed
  succeeds on_host aenv-vm rm --all
  routed
}

# as_ordinary_user UPLINK
as_ordinary_user() {
  needs "$1"
  local seeded=$AENV_STATE_DIR before
  before=$(host_state)
  become_user
  cp -a "$seeded" "$AENV_STATE_DIR"
  chown -R 65534:65534 "$AENV_STATE_DIR"
  USER_ENTRY+=("AENV_NET_UPLINK=$1")
  on_host aenv doctor | grep "network .* nat, through $1"
  vm=$(start curl --net nat)
  reaches "$vm" good https://good.test
  for address in $PRIVATE $LINK_LOCAL $HOST host.aenv.internal; do refused "$vm" 7 "http://$address"; done
  wait_for 5 denied "$vm" ".address == \"$HOST\""
  succeeds on_host aenv-net policy "$vm" --allow "good.test,$PRIVATE,host:8000"
  reaches "$vm" good --resolve "good.test:443:$OTHER" https://good.test
  reaches "$vm" private "http://$PRIVATE:8000"
  reaches "$vm" loopback http://host.aenv.internal:8000
  refused "$vm" 7 "http://$OTHER:8000"

  # An uplink that is killed is started again, each time, under the same policy.
  for _ in 1 2; do
    uplink=$(pgrep --parent "$(field "$vm" .supervisor_pid)" 'pas(ta|st)|slirp')
    kill -KILL "$uplink"
    wait_for 10 process_gone "$uplink"
    wait_for 30 reaches "$vm" private --max-time 2 "http://$PRIVATE:8000"
  done
  refused "$vm" 7 "http://$OTHER:8000"
  assert_equal "$(host_state)" "$before"
}

@test "a user who is not root gets the same through pasta" {
  as_ordinary_user pasta
}

@test "a user who is not root gets the same through slirp4netns" {
  as_ordinary_user slirp4netns
  # It also stands in for a pasta that does not work.
  ln -s /bin/false "$USER_HOME/bin/pasta"
  vm=$(on_host env AENV_NET_UPLINK=auto aenv-vm start curl)
  reaches "$vm" good http://good.test
  assert_equal "$(field "$vm" .runtime.network_uplink)" slirp4netns
}

@test "where the host cannot provide a network, only those who asked for one fail" {
  fails 1 'net-uplink is none' on_host env AENV_NET_UPLINK=none aenv-vm start curl --net nat
  in_network rm /dev/net/tun
  if [[ $TEST_FIRECRACKER ]]; then
    fails 1 'the guest has a network card' start curl
    assert_contains "$(field "$(start curl --cold)" .runtime.network)" 'none: its machine has no network card'
    return
  fi
  vm=$(start curl 2>warning)
  assert_contains "$(field "$vm" .runtime.network)" 'none: this user cannot open /dev/net/tun'
  assert_contains "$(<warning)" 'warning: the guest has no network, because this user cannot open /dev/net/tun; run'
  refused "$vm" 7 "http://$GOOD"
  fails 1 '/dev/net/tun' start curl --net nat
  fails 1 'cannot have a network' start curl --allow good.test
  assert_equal "$(aenv-vm ls -q)" "$vm"
  on_host aenv doctor | grep 'network .* none'
}

@test "a VM that has lost its network says so when it is resumed, and does not wake unasked" {
  needs_qemu
  start curl --name a --idle 1s
  wait_for 60 state_is a paused
  in_network rm /dev/net/tun
  fails 125 'cannot have its network back' on_host aenv-vm exec a -- true
  run -0 --separate-stderr on_host aenv-vm resume a
  assert_contains "$stderr" 'warning: the guest has no network'
  run -0 --separate-stderr on_host aenv-fork -n 2 a
  assert_equal "${#stderr_lines[@]}" 1
}

# A guest can deadlock if its card goes down while it announces its address, and the card goes down when a guest is
# restored without the network that it had. That race is rare, so this looks for the announcement itself.
@test "a restored guest is not made to announce its address" {
  vm=$(start curl)
  clone=$(on_host aenv-fork "$vm")
  succeeds on_host aenv-vm exec "$clone" -- sh -c 'sleep 1; cat /sys/class/net/eth0/statistics/tx_packets'
  assert_equal "$output" 0
  reaches "$clone" good "http://$GOOD"
}

@test "an uplink ends with a supervisor that is killed, even if it has lost the signal for its parent's death" {
  needs pasta
  # An AppArmor profile clears that signal, as setpriv does here.
  mkdir bin
  printf '#!/bin/sh\nexec setpriv --pdeathsig clear %s "$@"\n' "$(command -v pasta)" | install /dev/stdin bin/pasta
  vm=$(on_host env "PATH=$PWD/bin:$PATH" AENV_NET_UPLINK=pasta aenv-vm start curl --net nat)
  reaches "$vm" good http://good.test
  uplink=$(pgrep --parent "$(field "$vm" .supervisor_pid)" 'pas(ta|st)')
  kill -KILL "$(field "$vm" .supervisor_pid)"
  wait_for 10 process_gone "$uplink"
}

@test "root's uplink is started again in the VM's user namespace, and the console says why if it cannot be" {
  needs pasta
  needs_qemu
  mkdir bin
  printf '#!/bin/sh\n! cat "%s" >&2 2>/dev/null && exec %s "$@"\n' "$PWD/broken" "$(command -v pasta)" | install /dev/stdin bin/pasta
  vm=$(on_host env "PATH=$PWD/bin:$PATH" AENV_NET_UPLINK=pasta aenv-vm start curl --net nat)
  uplink() { pgrep --parent "$(field "$vm" .supervisor_pid)" 'pas(ta|st)'; }
  before=$(readlink "/proc/$(uplink)/ns/user")
  assert_differs "$before" "$(in_network readlink /proc/self/ns/user)"
  echo 'out of order' >broken
  kill -KILL "$(uplink)"
  wait_for 30 grep 'cut off .* pasta ended: out of order' "$AENV_STATE_DIR/vms/$vm/console.log"
  rm broken
  wait_for 60 reaches "$vm" good --max-time 2 http://good.test
  assert_equal "$(readlink "/proc/$(uplink)/ns/user")" "$before"
}

@test "doctor names the uplink, and changes nothing" {
  before=$(host_state)
  on_host aenv doctor | grep 'network .* nat, through veth'
  assert_equal "$(host_state)" "$before"
}

@test "a VM in a copy of the state directory leaves the original's network alone" {
  local copy
  copy=$(other_state copy)
  start curl --name running
  start curl --name paused
  on_host aenv-vm pause paused
  cp -a "$AENV_STATE_DIR" "$copy"
  on_host aenv-vm resume paused
  on_host aenv-vm resume paused --state-dir "$copy"
  AENV_STATE_DIR=$copy reaches paused good http://good.test
  succeeds on_host aenv-vm rm --all --state-dir "$copy"
  reaches running good http://good.test
  reaches paused good http://good.test
}

@test "a link works beside a policy, for root and for a user, and also if the uplink fails" {
  needs pasta
  linked_pair() {
    start curl --name db --allow host
    guest db 'mkdir /www; echo db >/www/index.html; httpd -h /www'
    start curl --name app --link db --allow good.test
    reaches app db http://db
    reaches app good http://good.test
    succeeds on_host aenv-net policy app --deny all
    reaches app db http://db
    refused app 7 http://db:8000
    refused app 7 "http://$HOST"
  }
  local seeded=$SCRATCH/seeded
  cp -a "$AENV_STATE_DIR" "$seeded"
  linked_pair
  stop_state "$AENV_STATE_DIR" "${NETWORK_ENTRY[@]}"

  become_user
  mv "$seeded" "$AENV_STATE_DIR"
  chown -R 65534:65534 "$AENV_STATE_DIR"
  guest() { on_host aenv-vm exec "$1" -- sh -ec "$2"; }
  linked_pair
  # This uplink fails only after the VMM has been given its TAP.
  ln -s /bin/false "$USER_HOME/bin/pasta"
  run -0 --separate-stderr on_host env AENV_NET_UPLINK=pasta aenv-vm start curl --name offline --link db
  assert_contains "$stderr" 'the guest has no network, because pasta ended'
  reaches offline db http://db
  refused offline 6 http://good.test
  refused offline 7 "http://$GOOD"
}
