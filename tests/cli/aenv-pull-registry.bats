#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# Against docker-registry. Faults that it cannot be made to show are in tests/unit/repo.

load ../lib/helpers
load ../lib/images
load ../lib/registry

setup() {
  common_setup
  needs docker-registry skopeo curl e2fsck jq zstd openssl htpasswd
  needs_private_network
  export HOME=$SCRATCH
  unset REGISTRY_AUTH_FILE SSL_CERT_FILE
  layer 1.tar 'f f text=a size=300000'
  layer 2.tar 'f two'
  gzip 1.tar 2.tar
  make_layout layout 1.tar.gz 2.tar.gz 1.tar.gz
  start_registry
  publish oci:layout team/app:v1
}

pull() {
  in_network aenv-pull --size 64M "$@"
}

local_id() {
  aenv-pull --size 64M oci:layout --state-dir "$(other_state local)"
}

@test "pulls by tag and by digest, and fetches a repeated layer once" {
  new_requests
  succeeds pull --plain-http "docker://$REGISTRY/team/app:v1"
  assert_equal "$output" "$(local_id)"
  assert_equal "$(new_requests | grep -c "blobs/$(digest_of <1.tar.gz)")" 1
  check_disk "$output"
  assert_paths f two

  succeeds aenv-store inspect "$output"
  succeeds pull --plain-http "$REGISTRY/team/app@$(jq -r .origin.manifest <<<"$output")" --state-dir "$(other_state 2)"
  assert_equal "$output" "$(local_id)"
}

@test "pulls Docker's media types and lists, and an unchanged image costs one request" {
  entry="${MANIFEST%\}}"',"platform":{"os":"linux","architecture":"amd64"}}'
  set_index layout "$(echo '{"schemaVersion":2,"manifests":['"$entry"']}' | add_blob layout application/vnd.oci.image.index.v1+json)"
  publish oci:layout team/app:list --all --format v2s2
  export AENV_PLAIN_HTTP_REGISTRIES=$REGISTRY
  id=$(pull "$REGISTRY/team/app:list" --platform linux/amd64)
  check_disk "$id"
  assert_paths f two

  new_requests
  succeeds pull "$REGISTRY/team/app:list" --platform linux/amd64
  assert_equal "$output" "$id"
  assert_equal "$(new_requests)" "HEAD /v2/team/app/manifests/list"
}

@test "a moved tag fetches only the new layer, and moves the name" {
  pull --plain-http "$REGISTRY/team/app:v1" --name app
  layer 3.tar 'f three'
  gzip 3.tar
  make_layout layout 1.tar.gz 3.tar.gz
  publish oci:layout team/app:v1
  new_requests
  succeeds pull --plain-http "$REGISTRY/team/app:v1" --name app
  requests=$(new_requests)
  assert_contains "$requests" "$(digest_of <3.tar.gz)"
  refute grep "$(digest_of <1.tar.gz)" <<<"$requests"
  check_disk app
  assert_paths f three
}

@test "what is missing, damaged or out of reach has its own status" {
  fails 3 "team/app:v2: $REGISTRY answered with status 404 (manifest unknown)" pull --plain-http "$REGISTRY/team/app:v2"
  fails 1 "does not speak TLS; if that is meant, pass --plain-http" pull "$REGISTRY/team/app:v1"
  fails 75 "127.0.0.1:5999: Failed to connect" pull --plain-http 127.0.0.1:5999/team/app:v1
  fails 2 "lower-case letters" pull "$REGISTRY/Team/app"

  blob=$(registry_blob "$(digest_of <1.tar.gz)")
  printf XXXX | dd of="$blob" bs=1 seek=1000 conv=notrunc status=none
  fails 4 "the blob has the digest" pull --plain-http "$REGISTRY/team/app:v1"
  truncate -s 1000 "$blob"
  fails 4 "layer $(digest_of <1.tar.gz): " pull --plain-http "$REGISTRY/team/app:v1"
  rm "$blob"
  fails 3 "layer $(digest_of <1.tar.gz): " pull --plain-http "$REGISTRY/team/app:v1"
  assert_nothing_published
}

@test "a private authority must be trusted, by flag or by certs.d" {
  start_private_registry
  docker_config '{"auths":{"127.0.0.1:5443":{"username":"user","password":"pass:word"}}}'
  fails 1 "for a private authority, pass --ca-file" pull "$PRIVATE_REGISTRY/team/app:v1"
  fails 4 "holds no PEM certificate" pull "$PRIVATE_REGISTRY/team/app:v1" --ca-file 1.tar.gz
  succeeds pull "$PRIVATE_REGISTRY/team/app:v1" --ca-file cert.pem
  install -D cert.pem "$DOCKER_CONFIG/certs.d/127.0.0.1:5443/ca.crt"
  succeeds pull "$PRIVATE_REGISTRY/team/app:v1"
}

@test "a login comes from config.json, and a refusal says from where but not what" {
  start_private_registry
  export AENV_CA_FILE=$PWD/cert.pem
  fails 1 "access is denied without a login" pull "$PRIVATE_REGISTRY/team/app:v1"
  assert_contains "$stderr" "docker login 127.0.0.1:5443"

  docker_config '{"auths":{"127.0.0.1:5443":{"auth":"'"$(printf user:hunter2 | base64)"'"}}}'
  fails 1 "access is denied with the login from $DOCKER_CONFIG/config.json" pull "$PRIVATE_REGISTRY/team/app:v1"
  refute grep hunter2 <<<"$stderr"
  docker_config $'{"auths":\n{"127.0.0.1:5443":{"password":"hunter2}}}'
  fails 4 "config.json line 2: not valid JSON" pull "$PRIVATE_REGISTRY/team/app:v1"
  refute grep hunter2 <<<"$stderr"

  docker_config $'\xef\xbb\xbf{"auths":\r\n{"https://127.0.0.1:5443/v1/":{"auth":"'"$(printf user:pass:word | base64)"'"}}}'
  succeeds pull "$PRIVATE_REGISTRY/team/app:v1"
}

@test "config.json may be UTF-16, with its fields in any letter case" {
  start_private_registry
  docker_config ''
  iconv -t UTF-16 <<<'{"Auths":{"127.0.0.1:5443":{"UserName":"user","PASSWORD":"pass:word"}}}' >"$DOCKER_CONFIG/config.json"
  succeeds pull "$PRIVATE_REGISTRY/team/app:v1" --ca-file cert.pem
}

@test "a proxy carries plain and TLS requests, and its refusal is not retried" {
  needs tinyproxy
  start_private_registry
  docker_config '{"auths":{"127.0.0.1:5443":{"username":"user","password":"pass:word"}}}'
  printf '%s\n' 'Listen 127.0.0.1' 'Port 8888' 'BasicAuth gate keeper' 'LogLevel Connect' >proxy.conf
  background sh -c 'exec tinyproxy -d -c proxy.conf >proxy.log'
  wait_for 10 listening 8888
  unset no_proxy NO_PROXY
  export {http,https}_proxy=http://gate:keeper@127.0.0.1:8888
  assert_equal "$(pull --plain-http "$REGISTRY/team/app:v1")" "$(local_id)"
  wait_for 10 grep -q "GET http://$REGISTRY/v2/team/app/blobs/" proxy.log
  succeeds pull "$PRIVATE_REGISTRY/team/app:v1" --ca-file cert.pem
  wait_for 10 grep -q "CONNECT $PRIVATE_REGISTRY" proxy.log

  export https_proxy=http://gate:hunter2@127.0.0.1:8888 AENV_NETWORK_RETRIES=0
  fails 1 "the proxy refuses" pull "$PRIVATE_REGISTRY/team/app:v1" --ca-file cert.pem
  refute grep hunter2 <<<"$stderr"
  no_proxy=127.0.0.1 succeeds pull "$PRIVATE_REGISTRY/team/app:v1" --ca-file cert.pem
}

@test "credential helpers come before inline entries" {
  start_private_registry
  export AENV_CA_FILE=$PWD/cert.pem PATH=$PWD:$PATH
  for helper in right:pass:word wrong:other; do
    cat >"docker-credential-${helper%%:*}" <<END
#!/bin/sh
[ "\$1 \$(cat)" = "get 127.0.0.1:5443" ] && echo '{"Username":"user","Secret":"${helper#*:}"}'
END
  done
  ln -s /bin/false docker-credential-empty
  chmod +x docker-credential-{right,wrong}
  inline='"auths":{"127.0.0.1:5443":{"username":"user","password":"pass:word"}}'
  for config in '"credsStore":"right"' '"auths":{"127.0.0.1:5443":{}},"credsStore":"right"' \
    '"credHelpers":{"127.0.0.1:5443":"right"},"credsStore":"wrong"' '"credsStore":"empty",'"$inline"; do
    docker_config "{$config}"
    succeeds pull "$PRIVATE_REGISTRY/team/app:v1"
  done
  docker_config '{"credsStore":"wrong",'"$inline"'}'
  fails 1 "with the login from docker-credential-wrong" pull "$PRIVATE_REGISTRY/team/app:v1"
  docker_config '{"credsStore":"absent"}'
  fails 1 "docker-credential-absent is not installed" pull "$PRIVATE_REGISTRY/team/app:v1"
}

@test "an anonymous bearer token opens a registry that demands one" {
  needs busybox
  make_certificate
  encode() { basenc --base64url -w0 | tr -d =; }
  header='{"typ":"JWT","alg":"RS256","x5c":["'$(openssl x509 -in cert.pem -outform der | base64 -w0)'"]}'
  claims='{"iss":"test","aud":"test","nbf":0,"exp":'$((EPOCHSECONDS + 600))',"access":[
    {"type":"repository","name":"team/app","actions":["pull"]}]}'
  signed=$(encode <<<"$header").$(encode <<<"$claims")
  mkdir www
  echo '{"token":"'"$signed.$(printf %s "$signed" | openssl dgst -sha256 -sign key.pem | encode)"'"}' >www/token
  background busybox httpd -f -p 127.0.0.1:5002 -h www
  start_registry 5001 REGISTRY_AUTH_TOKEN_{REALM=http://127.0.0.1:5002/token,SERVICE=test,ISSUER=test} \
    "REGISTRY_AUTH_TOKEN_ROOTCERTBUNDLE=$PWD/cert.pem"
  wait_for 10 listening 5002

  succeeds pull --plain-http 127.0.0.1:5001/team/app:v1
  assert_equal "$output" "$(local_id)"
  fails 1 "access is denied" pull --plain-http 127.0.0.1:5001/team/other
}

@test "mirrors are tried in order, and then the registry itself" {
  export AENV_REGISTRY_MIRRORS="127.0.0.1:5998=http://127.0.0.1:5999, 127.0.0.1:5998=http://$REGISTRY/team"
  succeeds pull 127.0.0.1:5998/app:v1
  assert_equal "$output" "$(local_id)"
  export AENV_REGISTRY_MIRRORS=$REGISTRY=http://127.0.0.1:5999
  succeeds pull --plain-http "$REGISTRY/team/app:v1" --state-dir "$(other_state 2)"
}

@test "only allowed registries are asked" {
  mkdir -p "$AENV_STATE_DIR"
  aenv-store ls
  echo "allowed-registries: ['127.0.0.1:5001', '$REGISTRY/team']" >"$AENV_STATE_DIR/config.yaml"
  new_requests
  fails 1 "not among the allowed-registries" pull --plain-http "$REGISTRY/teammate/app"
  prints_nothing new_requests
  succeeds pull --plain-http "$REGISTRY/team/app:v1"
}

@test "a turboOCI image is pulled through its original layers, and blame knows their steps" {
  layer stock.tar 'f stock'
  layer meta.tar 'f ext4.fs.meta' 'f .turbo.ociv1'
  gzip meta.tar
  CONFIG_EDIT='.history = [{created_by: "first"}, {created_by: "ENV", empty_layer: true}, {created_by: "second"}]' \
    MANIFEST_EDIT='"containerd.io/snapshot/overlaybd" as $o |
    .layers[] |= (.annotations = {"\($o)/blob-digest": .digest, "\($o)/version": "0.1.0"}) |
    .layers[1].annotations += {"\($o)/version": "0.1.0-turbo.ociv1", "\($o)/turbo-oci/target-digest": "'$(digest_of <1.tar.gz)'"} |
    .layers[2].annotations += {"\($o)/version": "0.1.0-fastoci", "\($o)/fastoci/target-digest": "'$(digest_of <2.tar.gz)'"}' \
    make_layout turbo stock.tar meta.tar.gz meta.tar.gz
  publish oci:turbo team/app:turbo --preserve-digests
  succeeds pull --plain-http "$REGISTRY/team/app:turbo" --name turbo
  check_disk turbo
  assert_paths f two
  succeeds aenv-lsmt blame turbo --path /two --json
  assert_json '.[0].created_by == "second"'

  publish oci:turbo alone:turbo --preserve-digests
  fails 3 "copy the original image to the same place" pull --plain-http "$REGISTRY/alone:turbo"
}
