# shellcheck shell=bash disable=SC2034,SC2154
# For tests of guests that have a network. Each test makes two namespaces, neither with a route out:
#
#   the host    203.0.113.2, where aenv runs; its resolver listens on loopback
#   the world   its router, with a web server on each of the addresses below
#
# Every server answers "/" with its own name. The snapshot "curl" is busybox with this machine's curl.

GOOD=203.0.113.10 OTHER=203.0.113.11 PRIVATE=10.9.8.7 LINK_LOCAL=169.254.7.7 HOST=203.0.113.2
PRIVATE6=fd00:7::7 GOOD6=2001:db8::10 HOST6=2001:db8::2

make_curl_snapshot() {
  boot_box
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test -keyout key.pem \
    -out ca.pem -addext 'subjectAltName=DNS:good.test,DNS:other.test,DNS:a.good.test' 2>/dev/null
  mkdir -p tree/bin
  cp "$(command -v curl)" tree/bin
  ldd tree/bin/curl | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory tree
  cp ca.pem tree
  local vm
  vm=$(aenv-vm start box)
  aenv-vm cp tree/. "$vm":/
  guest "$vm" 'curl --version' >/dev/null
  aenv-snap create "$vm" --name curl
}

setup_file() {
  needs_kernel
  needs qemu-system-x86_64 busybox jq curl openssl socat dnsmasq nft ip
  if ((EUID != 0)) || ! unshare --net --mount true; then skip "this needs root, with namespaces"; fi
  [[ -c /dev/net/tun ]] || skip "this host has no /dev/net/tun"
  seed_state make_curl_snapshot
}

setup() {
  common_setup
  choose_machine
  make_host
  make_world
}

teardown() {
  local status=0
  if [[ -z ${BATS_TEST_COMPLETED-} ]]; then grep -hs . "$AENV_STATE_DIR"/vms/*/denials.log || true; fi
  if [[ -d $AENV_STATE_DIR/pools ]]; then on_host aenv-vm pool curl --size 0 || status=1; fi
  stop_state "$AENV_STATE_DIR" "${NETWORK_ENTRY[@]}" "${USER_ENTRY[@]}" || status=1
  common_teardown && return "$status"
}

# It has a /dev/net/tun that every user may open, and asks none of the real host's daemons for names. Only there
# do guests have aenv's own default for a network.
make_host() {
  echo 'nameserver 127.0.0.53' >resolv.conf
  echo 'hosts: files dns' >nsswitch.conf
  echo "$OTHER listed" >hosts
  # shellcheck disable=SC2016
  background unshare --net --mount sh -ec '
    ip link set lo up
    echo 0 >/proc/sys/net/ipv4/ip_forward
    for file in resolv.conf nsswitch.conf hosts; do mount --bind $file /etc/$file; done
    [ ! -d /run/nscd ] || mount -t tmpfs none /run/nscd
    mount -t tmpfs -o mode=0755 tun /dev/net
    mknod -m 0666 /dev/net/tun c 10 200
    : >host.up
    exec sleep infinity'
  HOST_PID=$!
  wait_for 10 test -e host.up
  NETWORK_ENTRY=(nsenter --target "$HOST_PID" --net --mount --wd=. env -u AENV_NET -u AENV_NET_UPLINK)
  local name address records=()
  while read -r name address; do records+=("--host-record=$name,$address"); done <<RECORDS
good.test $GOOD
a.good.test $GOOD
other.test $OTHER
six.good.test $GOOD6
private.good.test $PRIVATE
private6.good.test $PRIVATE6
host.good.test $HOST
host6.good.test $HOST6
loopback.good.test 127.0.0.1
RECORDS
  background dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/ --bind-interfaces \
    --listen-address=127.0.0.53 --log-queries --log-facility="$PWD/dns.log" --txt-record=good.test,hello "${records[@]}"
}

# serve NAME ADDRESS [PREFIX...]: on ports 80 and 8000.
serve() {
  mkdir -p "www/$1"
  echo "$1" >"www/$1/index.html"
  local port
  for port in 80 8000; do background "${@:3}" busybox httpd -f -h "www/$1" -p "$2:$port"; done
}

make_world() {
  background unshare --net sh -c ': >world.up; exec sleep infinity'
  local pid=$! address
  wait_for 10 test -e world.up
  WORLD=(nsenter --target "$pid" --net)
  in_network ip -batch - <<BATCH
link add eth0 type veth peer name eth0 netns $pid
address add $HOST/24 dev eth0
address add $HOST6/64 dev eth0 nodad
link set eth0 up
route add default via 203.0.113.1
route add fd00:7::/64 dev eth0
BATCH
  {
    for address in 203.0.113.1/24 $GOOD $OTHER $PRIVATE $LINK_LOCAL "$GOOD6/64 nodad" "$PRIVATE6 nodad"; do
      echo "address add $address dev eth0"
    done
    printf 'link set %s up\n' lo eth0
  } | "${WORLD[@]}" ip -batch -
  serve good $GOOD "${WORLD[@]}"
  serve other $OTHER "${WORLD[@]}"
  serve private $PRIVATE "${WORLD[@]}"
  serve link-local $LINK_LOCAL "${WORLD[@]}"
  serve good6 "[$GOOD6]" "${WORLD[@]}"
  serve private6 "[$PRIVATE6]" "${WORLD[@]}"
  serve host $HOST
  serve host6 "[$HOST6]"
  serve loopback 127.0.0.1
  for address in $GOOD $OTHER; do
    background "${WORLD[@]}" socat \
      "OPENSSL-LISTEN:443,bind=$address,fork,verify=0,cert=$BATS_FILE_TMPDIR/work/ca.pem,key=$BATS_FILE_TMPDIR/work/key.pem" \
      "TCP:$address:80"
  done
  wait_for 10 host_reaches other --cacert "$BATS_FILE_TMPDIR/work/ca.pem" https://other.test
}

# on_host COMMAND...: as root, or after become_user as that user.
on_host() {
  in_network "${USER_ENTRY[@]}" "$@"
}

# host_reaches NAME CURL-ARGUMENT...
host_reaches() {
  [[ $(in_network curl --silent --max-time 5 "${@:2}") == "$1" ]]
}

start() {
  on_host aenv-vm start "$@"
}

# curl_in VM CURL-ARGUMENT...
curl_in() {
  on_host aenv-vm exec "$1" -- curl --silent --show-error --fail --max-time 20 --cacert /ca.pem "${@:2}"
}

# reaches VM NAME CURL-ARGUMENT...
reaches() {
  succeeds curl_in "$1" "${@:3}"
  assert_equal "$output" "$2"
}

# refused VM CURL-STATUS CURL-ARGUMENT...: 6 is an unknown name, 7 a refused connection, 22 an HTTP error, 35
# a TLS alert and 56 a reset connection. None of them is a wait.
refused() {
  run --separate-stderr curl_in "$1" "${@:3}"
  [[ $status == "$2" ]] || complain "expected curl's status $2 for: ${*:3}"
}

# denied VM FILTER: the VM's log has such a denial.
denied() {
  on_host aenv-net denials "$1" --json | json_holds "any($2)"
}

# All that aenv may change on the host.
host_state() {
  in_network sh -c 'ip -oneline link | cut -d: -f2; ip route; nft --stateless list ruleset 2>&1
    grep -r . /proc/sys/net/ipv4/conf --include=forwarding'
}
