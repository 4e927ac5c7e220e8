#!/usr/bin/env bats
# What guests can and cannot reach.
load ../lib/helpers
load ../lib/vm
load ../lib/network

@test "by default a guest reaches the internet by name, and nothing of the host's or private" {
  vm=$(start curl)
  assert_equal "$(field "$vm" '.runtime | .network + " " + .network_uplink')" 'nat veth'
  reaches "$vm" good http://good.test
  reaches "$vm" other https://other.test
  reaches "$vm" other http://listed
  succeeds guest "$vm" "ping -c 1 $GOOD; nslookup -type=txt good.test"
  assert_contains "$output" '"hello"'

  for target in "private $PRIVATE" "link-local $LINK_LOCAL" "host $HOST" "private6 [$PRIVATE6]" "host6 [$HOST6]"; do
    host_reaches "${target% *}" "http://${target#* }"
    refused "$vm" 7 "http://${target#* }"
  done
  refused "$vm" 7 http://host.aenv.internal
  for address in $PRIVATE $LINK_LOCAL $HOST; do
    wait_for 5 denied "$vm" ".address == \"$address\" and .port == 80 and .protocol == \"tcp\""
  done
  succeeds aenv-net denials "$vm"
  assert_contains "$(tr -s ' ' <<<"$output")" "tcp - $PRIVATE 80"

  # An address that the host gains later is guarded too.
  in_network ip address add 198.51.100.2/32 dev lo
  serve late 198.51.100.2
  wait_for 5 host_reaches late http://198.51.100.2
  wait_for 10 refused "$vm" 7 http://198.51.100.2
  wait_for 5 denied "$vm" '.address == "198.51.100.2"'
}

@test "a guest's root gets no further with another address, or with IPv6" {
  vm=$(start curl)
  guest "$vm" 'ip address add 10.213.0.9/32 dev eth0
    echo 0 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6
    echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
    ip address add fd00:1::2/64 dev eth0
    ip route add default via fe80::400:ff:fe00:1 dev eth0'
  reaches "$vm" good "http://$GOOD"
  # These packets may be rejected or dropped.
  exits '7|28' 'curl: ' curl_in "$vm" --max-time 1 --interface 10.213.0.9 "http://$GOOD"
  exits '7|28' 'curl: ' curl_in "$vm" --max-time 1 "http://[$PRIVATE6]"
}

@test "clones have one address, and cannot reach each other whatever is allowed" {
  mapfile -t vms < <(on_host aenv-fork -n 2 curl --allow public,169.254.0.0/16,10.0.0.0/8)
  for vm in "${vms[@]}"; do
    guest "$vm" 'mkdir /www; hostname >/www/index.html; httpd -h /www'
    reaches "$vm" "$vm" http://10.213.0.2
    reaches "$vm" link-local "http://$LINK_LOCAL"
  done
  neighbour=$(in_network ip route show dev "aenv-${vms[1]:0:10}" | cut -d' ' -f1)
  refused "${vms[0]}" 7 "http://$neighbour"
  wait_for 5 denied "${vms[0]}" ".address == \"$neighbour\""
}

@test "the narrowest rule decides, and only a narrow one opens the host or a private range" {
  vm=$(start curl --allow 0.0.0.0/0,203.0.113.0/24 --deny "$OTHER:80")
  reaches "$vm" other "http://$OTHER:8000"
  refused "$vm" 7 "http://$OTHER"
  refused "$vm" 7 "http://$PRIVATE"
  refused "$vm" 7 "http://$HOST"
  succeeds aenv-net policy "$vm" --allow 10.9.0.0/16 --allow host:8000
  reaches "$vm" private "http://$PRIVATE"
  reaches "$vm" host "http://$HOST:8000"
  reaches "$vm" loopback http://host.aenv.internal:8000
  refused "$vm" 7 http://host.aenv.internal
}

@test "an allowed name leads to its own address, whatever the guest claims" {
  vm=$(start curl --allow good.test --allow '*.good.test')
  reaches "$vm" good http://good.test
  reaches "$vm" good https://a.good.test
  reaches "$vm" good --resolve "good.test:443:$OTHER" https://good.test
  reaches "$vm" good -H 'Host: good.test' "http://$PRIVATE"
  reaches "$vm" good6 -H 'Host: six.good.test' "http://$GOOD"
  refused "$vm" 22 "http://$GOOD"
  refused "$vm" 22 -H 'Host: other.test' http://good.test
  refused "$vm" 35 --resolve "other.test:443:$GOOD" https://other.test
  refused "$vm" 7 http://good.test:8000
  denied "$vm" '.protocol == "tls" and .name == "other.test" and .port == 443'
  # Whoever owns an allowed name can point it anywhere.
  for name in private private6 host host6 loopback; do
    host_reaches $name "http://$name.good.test"
    refused "$vm" 22 -H "Host: $name.good.test" "http://$GOOD"
  done
  succeeds aenv-net policy "$vm" --allow "$PRIVATE:8000" --allow good.test:8000
  reaches "$vm" good http://good.test:8000

  head -c 3000000 /dev/urandom >www/good/large
  assert_equal "$(curl_in "$vm" https://good.test/large | sha256sum)" "$(sha256sum <www/good/large)"
}

@test "a name with a port serves protocols that carry no name, whoever speaks first" {
  background "${WORLD[@]}" socat TCP-LISTEN:22,fork EXEC:cat
  background "${WORLD[@]}" socat TCP-LISTEN:25,fork 'EXEC:echo welcome'
  vm=$(start curl --allow good.test:22,good.test:25,other.test,private.good.test:22)
  assert_equal "$(guest "$vm" 'echo SSH-2.0-test | nc good.test 22')" SSH-2.0-test
  reaches "$vm" welcome --max-time 10 telnet://good.test:25
  for name in other.test private.good.test; do
    # The connection may be reset before nc has written to it.
    prints_nothing guest "$vm" "echo SSH-2.0-test | nc $name 22 || [ \$? = 1 ]"
  done
  denied "$vm" ".address == \"$OTHER\" and .port == 22"
  denied "$vm" '.name == "private.good.test" and .port == 22'

  succeeds aenv-net policy "$vm" --reset --deny good.test:25
  reaches "$vm" welcome --max-time 10 "telnet://$OTHER:25"
  refused "$vm" 56 telnet://good.test:25
  assert_empty "$output"
  denied "$vm" '.name == "good.test" and .port == 25'
}

@test "DNS is no way round an allow list" {
  background "${WORLD[@]}" dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces \
    --listen-address="$OTHER" --address="/test/$OTHER" --log-queries --log-facility="$PWD/outside.log"
  vm=$(start curl)
  guest "$vm" "nslookup -type=a open.test $OTHER"
  aenv-net policy "$vm" --allow good.test
  refused "$vm" 6 http://secret1.other.test
  refused "$vm" 22 -H 'Host: secret2.other.test' "http://$GOOD"
  exits 1 secret3.good.test guest "$vm" 'nslookup -type=txt secret3.good.test'
  exits '1|143' '' guest "$vm" "timeout 2 nslookup -type=a secret4.test $OTHER"
  reaches "$vm" good http://good.test
  grep -q open.test outside.log
  grep -q good.test dns.log
  refute grep secret dns.log outside.log
  denied "$vm" '.protocol == "dns" and .name == "secret1.other.test"'
  denied "$vm" '.protocol == "udp" and .port == 53'
}

@test "a denied name is refused while the rest stays open" {
  vm=$(start curl --deny other.test)
  refused "$vm" 6 http://other.test
  refused "$vm" 35 --resolve "other.test:443:$OTHER" https://other.test
  reaches "$vm" good https://good.test
  refused "$vm" 22 "http://$PRIVATE"
}

@test "a change of policy ends the open connections that it forbids, and no others" {
  background "${WORLD[@]}" socat TCP-LISTEN:7000,fork EXEC:cat
  server=$!
  vm=$(start curl --allow "$OTHER,good.test:7000,a.good.test:7000")
  # echo_from NAME ADDRESS: a connection that echoes a line every tenth of a second.
  echo_from() {
    background aenv-vm exec "$vm" -- sh -c "{ printf 'GET / HTTP/1.1\r\nHost: $1\r\n\r\n'
      while echo tick; do sleep 0.1; done; } | { nc $2 7000 >/tmp/$1; touch /tmp/$1.ended; }"
    wait_for 20 guest "$vm" "grep -qs tick /tmp/$1"
  }
  echo_from direct "$OTHER"
  echo_from good.test "$GOOD"
  echo_from a.good.test "$GOOD"
  # A clone's copies of them end, and leave the parent's alone.
  clone=$(on_host aenv-fork "$vm")
  wait_for 10 guest "$clone" 'test -e /tmp/direct.ended -a -e /tmp/good.test.ended'
  prints_nothing guest "$vm" "find /tmp -name '*.ended'"

  succeeds aenv-net policy "$vm" --remove "$OTHER" --remove good.test:7000
  wait_for 10 guest "$vm" 'test -e /tmp/direct.ended -a -e /tmp/good.test.ended'
  guest "$vm" ': >/tmp/a.good.test'
  wait_for 10 guest "$vm" 'grep -q tick /tmp/a.good.test'

  # The last rule of an allow list leaves nothing, rather than everything.
  succeeds aenv-net policy "$vm" --remove a.good.test:7000 --json
  assert_json '.allow == [] and .deny == ["all"]'
  refused "$vm" 7 "http://$GOOD"
  succeeds aenv-net policy "$vm" --reset
  reaches "$vm" good "http://$GOOD"
  # The far end of a connection that was cut is not told.
  pkill --parent "$server" || true
}

@test "forks inherit a policy, and it outlasts a pause" {
  vm=$(start curl --allow good.test)
  child=$(on_host aenv-fork "$vm")
  reaches "$child" good http://good.test
  refused "$child" 6 http://other.test
  offline=$(on_host aenv-fork "$vm" --net none)
  refused "$offline" 7 "http://$GOOD"

  on_host aenv-vm pause "$vm"
  succeeds aenv-net policy "$vm" --allow "$PRIVATE"
  on_host aenv-vm resume "$vm"
  reaches "$vm" good http://good.test
  reaches "$vm" private "http://$PRIVATE:8000"
  refused "$vm" 6 http://other.test
  refused "$child" 7 "http://$PRIVATE:8000"
}

@test "a pool's members wait with their network, and serve only starts with the same policy" {
  succeeds on_host aenv-vm pool curl --size 1 --allow good.test
  member() { aenv-vm pool --json | jq -r '.[].ready[]' | grep .; }
  waiting=$(member)
  in_network ip link show "aenv-${waiting:0:10}"
  assert_differs "$(start curl)" "$waiting"
  for _ in first refilled; do
    wait_for 30 member
    waiting=$(member)
    assert_equal "$(start curl --allow good.test)" "$waiting"
    reaches "$waiting" good http://good.test
    refused "$waiting" 6 http://other.test
  done
}

@test "a VM that forwarded traffic wakes has its network and its policy again" {
  vm=$(start curl --idle 1s --allow good.test)
  on_host aenv-vm exec "$vm" -- sh -c 'mkdir /www; echo awake >/www/index.html; httpd -h /www'
  address=$(on_host aenv-net forward -d "$vm" 80)
  wait_for 30 state_is "$vm" paused
  wait_for 10 exits 1 'does not exist' in_network ip link show "aenv-${vm:0:10}"
  assert_equal "$(in_network curl -sS "http://$address")" awake
  reaches "$vm" good http://good.test
  refused "$vm" 6 http://other.test
}

@test "a snapshot's policy narrows the operator's, and never widens it" {
  vm=$(start curl --allow "good.test,$PRIVATE,host")
  on_host aenv-snap create "$vm" --name strict
  vm=$(start strict)
  reaches "$vm" good http://good.test
  refused "$vm" 6 http://other.test
  refused "$vm" 7 "http://$PRIVATE:8000"
  refused "$vm" 7 http://host.aenv.internal
  succeeds aenv-net policy "$vm" --allow "public,$PRIVATE"
  reaches "$vm" private "http://$PRIVATE:8000"
  refused "$vm" 6 http://other.test
  succeeds aenv-net policy "$vm"
  assert_contains "$(tr -s ' ' <<<"$output")" 'allow good.test snapshot 1'
  assert_contains "$(tr -s ' ' <<<"$output")" 'allow public vm only as far as the rules from snapshot 1 allow'
  assert_contains "$(tr -s ' ' <<<"$output")" 'ignored host snapshot 1'
  fails 2 'allowing other.test would have no effect' aenv-net policy "$vm" --allow other.test
  succeeds aenv-net policy "$vm" --json
  assert_json '(.allow | index("other.test") | not) and (.ignored | map([.rule, .from])) == [["host", "snapshot 1"]]'
  fails 2 '--reset-policy' start strict --allow other.test

  vm=$(AENV_NET_DENY=good.test start strict)
  refused "$vm" 6 http://good.test
  vm=$(start strict --reset-policy)
  reaches "$vm" other http://other.test
}
