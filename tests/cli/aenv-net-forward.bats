#!/usr/bin/env bats
# What needs no network: forwarded ports, the guest's own name, and the wording of policies.
load ../lib/helpers
load ../lib/vm

serving_vm() {
  needs curl socat
  needs_private_network
  vm=$(aenv-vm start box --net none "$@")
  guest "$vm" 'mkdir /www; echo hello >/www/index.html; httpd -h /www -p 127.0.0.1:80'
}

@test "a host port reaches a guest that has no network, until the VM is removed" {
  serving_vm
  guest "$vm" 'echo six >/tmp/index.html; httpd -h /tmp -p [::1]:81; head -c 2000000 /dev/urandom >/www/large'
  background aenv-net forward "$vm" 8080:80 127.0.0.2:8081:81 8082:82
  forwarder=$!
  wait_for 10 listening 8082
  assert_equal "$(in_network curl -sS http://127.0.0.2:8081)" six
  assert_equal "$(in_network curl -sS --parallel 'http://127.0.0.1:8080/?[1-8]' | grep -c hello)" 8
  assert_equal "$(in_network curl -sS http://127.0.0.1:8080/large | sha256sum)" "$(guest "$vm" 'sha256sum </www/large')"
  # The forwarder accepts the connection, and closes it when the guest refuses its own.
  exits '52|56' '' in_network curl -s http://127.0.0.1:8082
  wait_for 5 grep -q '82: Connection refused' "$SCRATCH/background.log"
  fails 1 'Address already in use' in_network aenv-net forward "$vm" 8080:80
  aenv-vm rm "$vm"
  wait_for 10 process_gone "$forwarder"
}

@test "a detached forward prints its address, and its traffic wakes the VM" {
  serving_vm --idle 1s
  succeeds in_network aenv-net forward -d "$vm" 80
  address=$output
  [[ $address == 127.0.0.1:* ]]
  wait_for 30 state_is "$vm" paused
  assert_equal "$(in_network curl -sS "http://$address")" hello
}

@test "the end of a client's input reaches the server, whose answer still comes back" {
  serving_vm
  aenv-vm exec -d "$vm" -- nc -ll -p 7000 -e sha256sum
  wait_for 10 guest "$vm" 'netstat -ltn | grep -q 7000'
  head -c 1000000 /dev/urandom >input
  succeeds aenv-net forward --stdio "$vm" 7000 <input
  assert_equal "$output" "$(sha256sum <input)"
  address=$(in_network aenv-net forward -d "$vm" 7000)
  assert_equal "$(in_network socat -t 30 - "TCP:$address" <input)" "$(sha256sum <input)"
  fails 1 'Connection refused' aenv-net forward --stdio "$vm" 7001 </dev/null
}

@test "a guest resolves its own name, and neither that nor its resolver reaches a disk" {
  vm=$(aenv-vm start box --name first)
  guest "$vm" 'ping -c 1 first; ping -c 1 localhost; grep -q nameserver /etc/resolv.conf
    echo "127.0.0.9 added" >>/etc/hosts'
  aenv-fork "$vm" --name second
  guest second 'ping -c 1 second; ping -c 1 added; ! grep first /etc/hosts'
  echo '127.0.0.9 copied' >hosts
  succeeds aenv-vm cp hosts second:/etc/hosts
  guest second 'ping -c 1 copied'
  aenv-snap create second --name taken
  for file in hosts resolv.conf; do
    succeeds aenv-lsmt get taken --path /etc/$file
    assert_empty "$output"
  done
}

@test "as in a container, any user may listen on any port" {
  vm=$(aenv-vm start box)
  succeeds aenv-vm exec -u 1000 "$vm" -- httpd -p 80
}

@test "an image's own hosts and its dangling resolv.conf are covered, and left as they were" {
  vm=$(aenv-vm start box)
  guest "$vm" 'umount /etc/hosts /etc/resolv.conf
    printf "127.0.0.8 theirs" >/etc/hosts; ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf'
  vm=$(aenv-fork --cold "$vm")
  guest "$vm" 'ping -c 1 theirs; ping -c 1 localhost; grep -q nameserver /etc/resolv.conf'
  succeeds guest "$vm" 'umount /etc/hosts /etc/resolv.conf; cat /etc/hosts; readlink /etc/resolv.conf'
  assert_equal "$output" '127.0.0.8 theirs../run/systemd/resolve/stub-resolv.conf'
}

@test "rules are kept in one spelling, and mistakes are named before anything changes" {
  fails 2 "--allow: 'https://good.test/' is a URL" aenv-vm start box --allow https://good.test/
  fails 2 'write 10.0.0.0/8 or 10.1.2.3' aenv-vm start box --deny 10.1.2.3/8
  fails 2 "'' is not an address" aenv-vm start box --allow ''
  fails 2 "'all' can only be denied" aenv-fork box --allow all
  fails 2 '--allow needs a network' aenv-vm start box --net none --allow good.test
  fails 2 "AENV_NET: 'bridge' is not one of" env AENV_NET=bridge aenv-vm start box
  echo 'net-allow: []' >"$AENV_STATE_DIR/config.yaml"
  fails 2 'line 1: the allow list is empty' aenv-vm start box
  no_vms

  printf '\xef\xbb\xbfNet_Deny:\r\n  - Bad.Test.\r\n  - "[2001:DB8::0]:25"\r\n' >"$AENV_STATE_DIR/config.yaml"
  vm=$(aenv-vm start box --deny '*.Ads.test, bad.test')
  fails 3 "no rule 'absent.test'" aenv-net policy "$vm" --deny more.test --remove absent.test
  succeeds aenv-net policy "$vm" --json
  assert_json '. == {network: "none", allow: [], deny: ["bad.test", "[2001:db8::]:25", "*.ads.test"], limits: []}'
  fails 2 'allowing good.test needs a network, and VM' aenv-net policy "$vm" --allow good.test
  fails 2 'the parent VM has none; add --net nat' aenv-fork "$vm" --allow good.test
  fails 2 'the setting net is none' aenv-vm start box --allow good.test
  fails 2 'allowing bad.test would have no effect: a deny rule' aenv-vm start box --net nat --allow bad.test
  succeeds aenv-net denials "$vm" --json
  assert_json '. == []'
  fails 2 "'70000' is not a port" aenv-net forward "$vm" 70000:80
  fails 3 "no VM 'absent'" aenv-net forward absent 80
}
