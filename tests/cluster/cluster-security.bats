#!/usr/bin/env bats
# Beyond loopback, servers, etcd and clients need TLS and authentication. No guest is needed for any of it.
# shellcheck disable=SC2030,SC2031,SC2154
load ../lib/helpers
load ../lib/api
load ../lib/cluster

setup() {
  common_setup
  ((EUID == 0)) || skip "only root can join network namespaces together"
  needs etcd ip jq curl openssl
  needs_private_network
  make_hub
  unset AENV_ALLOW_INSECURE AENV_ETCD AENV_REPOSITORY AENV_LEASE
  export AENV_API_KEY=0123456789abcdef
}

teardown() { cluster_teardown; }

# serve PORT PROGRAM [OPTION...]: on all addresses. Sets $URL to what it prints, and $SERVER_PID.
serve() {
  rm -f url
  # shellcheck disable=SC2016
  background sh -c 'exec "$@" >url 2>>server.log' - "${@:2}" --listen "0.0.0.0:$1"
  SERVER_PID=$!
  wait_for 20 test -s url
  URL=$(<url)
}

# is_trusted_as NAME PORT: by a client that has ca.pem.
is_trusted_as() {
  in_network curl --silent --fail --cacert ca.pem --connect-to "::$HUB:" "https://$1:$2/health"
}

# start_etcd_with_tls [OPTION...]: with the certificate that aenv-cluster(7) makes.
start_etcd_with_tls() {
  [[ -e etcd.crt ]] || openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=aenv \
    -addext "subjectAltName=IP:$HUB" -keyout etcd.key -out etcd.crt 2>/dev/null
  export AENV_ETCD=https://$HUB:2379 ETCDCTL_CACERT=etcd.crt ETCDCTL_CERT=etcd.crt ETCDCTL_KEY=etcd.key
  export AENV_ETCD_CA=etcd.crt AENV_ETCD_CERT=etcd.crt AENV_ETCD_KEY=etcd.key
  start_etcd --cert-file etcd.crt --key-file etcd.key "$@"
}

# etcd_is_refused TEXT: by a node, by a gateway and for --print-key, before they have written to it.
etcd_is_refused() {
  fails 2 "$1" in_network aenv-api --listen 0
  fails 2 "$1" in_network aenv-gateway --listen 0
  fails 2 "--allow-insecure etcd" in_network aenv-gateway --print-key
  prints_nothing keys ''
}

@test "a server beyond loopback makes a certificate, whose authority outlasts a restart" {
  aenv-api --print-ca >ca.pem
  serve 8400 aenv-api --domain sandboxes.test --tls-name 'api.test,*.other.test,10.9.9.9'
  assert_equal "$URL" https://0.0.0.0:8400
  for name in "$HUB" localhost api.test x.other.test 10.9.9.9 80-abc.sandboxes.test; do is_trusted_as "$name" 8400; done
  exits 60 '' is_trusted_as stranger.test 8400
  refuses_plain_text "http://$HUB:8400/health"
  fails 1 "--ca-file" in_network aenv auth "https://$HUB:8400" <<<"$AENV_API_KEY"
  succeeds in_network aenv auth "https://$HUB:8400" --ca-file ca.pem <<<"$AENV_API_KEY"
  in_network openssl s_client -brief -connect "$HUB:8400" -CAfile ca.pem -x509_strict -verify_return_error </dev/null

  end_process TERM "$SERVER_PID"
  serve 8400 aenv-api
  is_trusted_as "$HUB" 8400
  serve 8401 aenv-api --state-dir other
  exits 60 '' is_trusted_as "$HUB" 8401
  fails 2 "is neither a host name nor an address" in_network aenv-api --listen 0 --tls-name 'a,b c/'
  fails 2 "'yes' is not listen, etcd or client" in_network aenv-api --listen 0 --allow-insecure yes
}

@test "a client sends its key unencrypted only to loopback, or where it is told to" {
  serve 8400 aenv-api --allow-insecure listen
  assert_equal "$URL" http://0.0.0.0:8400
  client() { in_network env -u AENV_STATE_DIR "$@"; }
  fails 2 "would get the API key unencrypted" client aenv auth "http://$HUB:8400" <<<"$AENV_API_KEY"
  for command in 'aenv-vm ls' 'aenv auth' 'aenv-pull example/image'; do
    # shellcheck disable=SC2086
    fails 2 "would get the API key unencrypted" client "AENV_URL=http://$HUB:8400" AENV_ALLOW_INSECURE=listen $command
  done
  refute grep '"request"' server.log

  succeeds client AENV_URL=http://localhost:8400 aenv-vm ls
  succeeds client "AENV_URL=http://$HUB:8400" AENV_ALLOW_INSECURE=etcd,client aenv-vm ls
  succeeds client aenv auth "http://$HUB:8400" --allow-insecure client <<<"$AENV_API_KEY"
  succeeds client aenv-vm ls
  fails 2 "would get the API key unencrypted" client "AENV_URL=http://$HUB:8401" aenv-vm ls
}

@test "an etcd that strangers can reach or overhear is refused" {
  export AENV_ETCD=$ETCD
  start_etcd --listen-client-urls "$ETCD,http://127.0.0.1:2379"
  etcd_is_refused "would carry the cluster's secret unencrypted"
  AENV_ETCD=http://127.0.0.1:2379 etcd_is_refused "answers without credentials, and serves $ETCD too"
  end_process TERM "$ETCD_PID"

  PEER_HOST=$HUB launch_member 0 --{listen,advertise}-client-urls=http://127.0.0.1:2379
  PEER_HOST=$HUB launch_member 1 --{listen,advertise}-client-urls=http://127.0.0.1:2378
  AENV_ETCD=http://127.0.0.1:2379
  wait_for 30 etcdctl endpoint health
  etcd_is_refused "copies its keys unencrypted to http://$HUB:2380"
  for member in 0 1; do end_process KILL "${MEMBER_PID[member]}"; done

  start_etcd_with_tls
  etcd_is_refused "answers without credentials"
  succeeds in_network aenv-gateway --print-key --allow-insecure etcd
}

@test "nodes and gateways share an authority, and stay healthy without etcd" {
  start_etcd_with_tls --client-cert-auth --trusted-ca-file etcd.crt
  in_network aenv-gateway --state-dir elsewhere --print-ca >ca.pem
  serve 8400 aenv-gateway --state-dir gateway
  serve 8401 aenv-api
  end_process KILL "$ETCD_PID"
  end_process KILL "$SERVER_PID"
  serve 8401 aenv-api
  for port in 8400 8401; do is_trusted_as "$HUB" "$port"; done
}

@test "etcd's authentication can be turned on under a running node" {
  export AENV_ETCD=http://127.0.0.1:2379 AENV_ETCD_USER=root AENV_ETCD_PASSWORD_FILE=password
  echo secret >password
  start_etcd
  start_gateway 8400
  use_gateway 8400
  etcdctl user add root:secret
  etcdctl auth enable
  answers 404 "not found" GET /sandboxes/0123456789abcdef
}

@test "an etcd whose JSON gateway is off is named as such" {
  export AENV_ETCD=http://127.0.0.1:2379
  printf '%s\n' "data-dir: $SCRATCH/etcd" {listen,advertise}"-client-urls: $AENV_ETCD" 'enable-grpc-gateway: false' >etcd.yaml
  background etcd --config-file etcd.yaml
  wait_for 20 etcdctl endpoint health
  fails 75 "enable-grpc-gateway: true" in_network aenv-gateway --listen 0
}
