#!/usr/bin/env bats
# Links between VMs. No VM here has an uplink; aenv-net-host.bats has links beside a network.
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm
load ../lib/links

@test "a VM reaches the VM that it is linked to by name, over TCP and UDP, and nothing else" {
  start_server db
  start_client app --link db
  assert_equal "$(field app '.runtime.network')" none

  # Clients at once, a server on IPv6's loopback alone, and much data in both directions.
  guest db 'head -c 1000000 /dev/urandom >/www/large; httpd -h /www -p [::1]:81'
  succeeds guest app 'for i in 1 2 3 4 5 6; do wget -qO- http://db & done; wait; wget -qO- http://DB:81'
  assert_equal "$(grep -c '^db$' <<<"$output")" 7
  assert_equal "$(guest app 'wget -qO- http://db/large | socat -t 60 - TCP:db:7000')" "$(guest db 'sha256sum </www/large')"
  # A server that has closed its half still gets all that is sent.
  aenv-vm exec -d db -- socat -t 60 TCP-LISTEN:7001 'OPEN:/dev/null,rdonly!!CREATE:/got'
  wait_for 20 guest db 'netstat -ltn | grep -q 7001'
  guest app 'socat -t 60 TCP:db:7001 "SYSTEM:cat; echo late"'
  wait_for 20 guest db 'grep -q late /got'

  # A datagram that needs fragments comes back whole.
  guest app 'head -c 8000 /dev/urandom >sent; socat -t 60 - UDP:db:7000,readbytes=8000,shut-none <sent | head -c 8000 | cmp - sent'
  guest app 'ping -c 1 db'
  succeeds guest app 'nslookup -type=a db; grep db /etc/hosts'
  assert_equal "$(grep -c "$DB_ADDRESS" <<<"$output")" 2

  # A closed port is refused, and is not accepted and then reset.
  exits 1 'Connection refused' guest app 'socat -u /dev/null TCP:db:5432'
  exits 1 'Connection refused' guest app 'echo | socat -t 60 - UDP:db:5432'
  link_refused app 'db:5432 (tcp): link db: nothing listens on that port'
  link_refused app 'db:5432 (udp): link db: nothing listens on that port'

  # No policy makes a link a way to the host, and the other VM knows of no link.
  background socat TCP-LISTEN:8000,bind=127.0.0.1,fork 'EXEC:echo host'
  succeeds aenv-net policy app --deny example.test
  exits 1 'Connection refused' guest app 'socat -u TCP:host.aenv.internal:8000 -'
  exits 1 'Connection refused' guest app 'socat -u TCP:10.213.128.7:80 -'
  exits 1 'bad address' guest app 'wget -qO- http://other.test'
  wait_for 10 grep -F 'aenv: refused 10.213.128.7:80 (tcp): the network policy' "$(console_of app)"
  grep -F 'aenv: refused other.test (dns): the network policy' "$(console_of app)"
  exits 1 'bad address' guest db 'wget -qO- http://app'
  assert_equal "$(guest app 'wget -qO- http://db')" db
}

@test "a link wakes its VM and keeps it awake, outlasts pauses and resets, and says when the VM has gone" {
  start_server db --idle 1s
  start_client app --link db
  wait_for 60 state_is db paused
  connect() {
    guest app 'rm -f /ask; mkfifo /ask; : >/answers'
    aenv-vm exec -d app -- sh -c 'socat -d - TCP:db:7002 <>/ask >/answers 2>&1'
  }
  echoed() { guest app "echo $1 >/ask" && wait_for 60 guest app "grep -q $1 /answers"; }
  connect
  echoed woken
  # A VM with the same limit falls asleep meanwhile.
  start_client bystander --idle 1s
  wait_for 60 state_is bystander paused
  state_is db running

  aenv-vm pause db
  exits 1 'Connection refused' guest app 'wget -qO- http://db'
  link_refused app 'db:80 (tcp): link db: VM db is paused'
  aenv-vm resume db
  echoed resumed

  # A reset ends the open connections, and neither the link nor a forwarded port.
  forwarded=$(in_network aenv-net forward -d db 7000)
  in_network aenv-vm reset db
  wait_for 20 guest app 'grep -q "reset by peer" /answers'
  guest db 'hostname >/www/index.html'
  assert_equal "$(in_network socat -t 60 - "TCP:$forwarded" <<<again)" "$(sha256sum <<<again)"
  connect
  echoed anew

  in_network aenv-fork app --name twin
  aenv-vm pause twin
  in_network aenv-vm resume twin
  assert_equal "$(guest twin "wget -qO- http://$DB_ADDRESS")" db

  aenv-vm rm db
  wait_for 20 guest app 'grep -q "reset by peer" /answers'
  exits 1 'Connection refused' guest app 'wget -qO- http://db'
  exits 1 'Connection refused' guest app 'echo | socat -t 60 - UDP:db:7000'
  link_refused app 'db:80 (tcp): link db: its VM has been removed'
  fails 3 'link db: its VM has been removed' in_network aenv-fork app
  assert_equal "$(aenv-vm ls -q | wc -l)" 3
  in_network aenv-vm reset app
  exits 1 'Connection refused' guest app 'wget -qO- http://db:81'
  link_refused app 'db:81 (tcp): link db: its VM has been removed'
}

@test "a snapshot keeps no link, and its address leads to whichever VM now has the name" {
  start_server one
  start_server two
  start_client app --link one:db --link two:spare
  assert_equal "$(guest app 'wget -qO- http://db; wget -qO- http://spare')" $'one\ntwo'
  aenv-snap create app --name saved
  in_network aenv-vm start saved --name restored --link two:db
  assert_equal "$(guest restored "wget -qO- http://$DB_ADDRESS")" two
  exits 1 'bad address' guest restored 'wget -qO- http://spare'
  spare=$(guest app 'awk "/spare/ { print \$1 }" /etc/hosts')
  exits 1 'Connection refused' guest restored "wget -qO- http://$spare"

  kill -KILL "$(field one .supervisor_pid)"
  wait_for 20 state_is one lost
  fails 1 'VM one is lost' in_network aenv-vm start tools --link one
}

@test "a link reaches the TCP ports of a VM with the first release's agent, and says that UDP needs a new one" {
  needs_qemu
  needs_shared released/9e763e8.tar.zst
  tar -xf "$SHARED/released/9e763e8.tar.zst"
  AENV_STATE_DIR=$(other_state released)
  mv state "$AENV_STATE_DIR"
  aenv-vm start snapshot --name db
  guest db 'mkdir /served; echo old >/served/index.html; httpd -h /served -p 127.0.0.1:8080'
  in_network aenv-vm start snapshot --name app --link db
  assert_equal "$(guest app 'wget -qO- http://db:8080')" old
  exits 1 'Connection refused' guest app 'nc db 8081 </dev/null'
  link_refused app 'db:8081 (tcp): link db: nothing listens on that port'
  exits 1 'Connection refused' guest app "nslookup -type=a any.test $DB_ADDRESS"
  link_refused app 'db:53 (udp): link db: its VM has the agent of an older aenv'
}
