#!/usr/bin/env bats
# The server itself: its key, limits, log, TLS, and what bad clients get.
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/registry

setup_file() { api_setup_file; }
teardown() { api_teardown; }

setup() { api_setup; }

# raw: sends stdin as it is, and prints the status lines that come back.
raw() {
  in_network socat -t 20 - TCP:127.0.0.1:8400,shut-none | grep -ao 'HTTP/1.1 [0-9]*' | cut -d' ' -f2 | xargs
}

create() {
  request POST /v2/sandboxes --data '{"templateID": "base"}'
  assert_equal "$code" 201
}

@test "it listens on loopback, with a key that is made once and kept private" {
  in_network aenv-api >url 2>api.log 3>&- &
  wait_for 10 test -s url
  assert_equal "$(in_network ss -Hltn | awk '{ print $4 }') $(cat url)" '127.0.0.1:8000 http://127.0.0.1:8000'
  kill "$(in_network ss -Hltnp | grep -oP 'pid=\K[0-9]+')"
  assert_status 0 $!
  key=$(cat "$AENV_STATE_DIR/api/key")
  assert_equal "$(stat -c %a "$AENV_STATE_DIR"/api{,/key,/seed} | xargs)" '700 600 600'
  start_api
  assert_equal "$E2B_API_KEY" "$key"
  for wrong in '' "${key}0" "${key%?}"; do
    for path in /v2/sandboxes /metrics /absent; do E2B_API_KEY=$wrong answers 401 'API key' GET "$path"; done
  done
  E2B_API_KEY='' request GET /health
  assert_equal "$code" 204
  E2B_API_KEY='' request GET /nodes --header "Authorization: Bearer $key"
  assert_equal "$code" 200
}

@test "a key may be given, or saved by an editor, but never be weak" {
  AENV_API_KEY=0123456789abcdefXYZ start_api
  E2B_API_KEY=0123456789abcdefXYZ request GET /nodes
  assert_equal "$code" 200
  AENV_API_KEY=short fails 2 'AENV_API_KEY must hold at least 16' aenv-api --print-key
  printf '\xef\xbb\xbf0123456789abcdef\r\n' >"$AENV_STATE_DIR/api/key"
  assert_equal "$(aenv-api --print-key)" 0123456789abcdef
  : >"$AENV_STATE_DIR/api/key"
  fails 4 'api/key must hold at least 16' in_network aenv-api --listen 0
}

@test "mistakes on the command line are named" {
  start_api
  fails 1 'in use' in_network aenv-api --listen 8400
  fails 2 "--listen: 'here' is not" in_network aenv-api --listen here
  fails 2 '--domain' in_network aenv-api --listen 0 --domain 'a b'
  fails 2 'go together' in_network aenv-api --tls-cert cert.pem
  fails 3 'absent.pem' in_network aenv-api --tls-cert absent.pem --tls-key absent.pem
  make_certificate
  fails 4 'key.pem is not a certificate' in_network aenv-api --tls-cert key.pem --tls-key key.pem
  openssl genpkey -algorithm ed25519 -out other.pem
  fails 4 "other.pem is not that certificate's key" in_network aenv-api --tls-cert cert.pem --tls-key other.pem
}

@test "the SDK works over TLS, and plain text gets nowhere" {
  make_certificate
  API=https://127.0.0.1:8400 start_api --tls-cert cert.pem --tls-key key.pem
  refuses_plain_text "$API/health"
  NODE_EXTRA_CA_CERTS=cert.pem sdk commands hello
}

@test "a server that is killed disturbs no sandbox, token or command" {
  start_api
  read -ra words < <(sdk commands beforeRestart)
  kill -KILL "$API_PID"
  wait_for 10 process_gone "$API_PID"
  start_api
  sdk commands afterRestart "${words[@]}"
}

@test "a server that is stopped finishes its requests, and its log has no secret" {
  start_api
  sdk commands acrossStop
  wait_for 30 process_gone "$API_PID"
  assert_equal "$(aenv-vm ls --json | jq -r '.[].state')" running
  succeeds jq -s . api.log
  assert_json 'map(.event) == ["listening", "request", "stopping", "request", "stopped"] and .[4].cut_off == 0'
  assert_json '.[3] | .route == "envd POST /process.Process/Start" and .status == 200 and .ms > 1000'
  refute grep -E 'begun|[0-9a-f]{40}' api.log
}

@test "a full node answers 429, and has room again once a sandbox pauses" {
  start_api --max-sandboxes 2
  aenv-vm start box --name mine
  create
  id=$(jq -r .sandboxID reply)
  answers 429 'at most 2 sandboxes' POST /v2/sandboxes --data '{"templateID": "base"}'
  grep -q '^Retry-After: 1' reply.head
  aenv-vm pause "$id"
  answers 429 'node is full' POST "/sandboxes/$id/fork" --data '{"count": 2}'
  create
  answers 429 'node is full' POST "/sandboxes/$id/connect"
  stop_api
  start_api --max-guest-memory 700M
  answers 429 'at most 700.0 MiB of memory together' POST /sandboxes --data '{"templateID": "base"}'
  stop_api
  start_api --reserve-memory 1000T
  answers 429 'of memory available' POST /sandboxes --data '{"templateID": "base"}'
  assert_equal "$(aenv-vm ls -q | wc -l)" 3
}

@test "traffic wakes a sleeping VM only if the node has room" {
  start_api --max-sandboxes 1
  id=$(aenv-vm start box --idle 200ms)
  is_asleep() { [[ $(aenv-vm inspect "$id" | jq -r .paused_by) == idle ]]; }
  wait_for 60 is_asleep
  aenv-vm start box --name other
  request GET "/sandboxes/$id"
  tokens=(--header "E2b-Sandbox-Id: $id" --header "X-Access-Token: $(jq -r .envdAccessToken reply)"
    --header "E2b-Traffic-Access-Token: $(jq -r .trafficAccessToken reply)")
  answers 429 'node is full' GET '/files?path=/etc/passwd' "${tokens[@]}"
  answers 429 'node is full' GET / "${tokens[@]}" --header 'E2b-Sandbox-Port: 80'
  is_asleep
  aenv-vm rm other
  request GET '/files?path=/etc/passwd' "${tokens[@]}"
  assert_equal "$code" 200
}

@test "clients cannot take the disk's reserve" {
  AENV_DISK_RESERVE=1000T start_api
  answers 429 'disk-reserve' POST /v2/sandboxes --data '{"templateID": "base"}'
  answers 507 'kept in reserve' POST /v3/templates --data '{"name": "t"}'
  answers 507 'kept in reserve' POST /volumes --data '{"name": "v"}'
  answers 507 'kept in reserve' POST /sandboxes-cold --data '{"image": "127.0.0.1:5000/box"}'
  request GET /templates/t/files/abc
  link=$(jq -r .url reply)
  answers 507 'kept in reserve' PUT "${link#"$API"}" --data archive
  prints_nothing find "$AENV_STATE_DIR/api" -path '*/api/uploads/*'
  no_vms
}

@test "a registry that a client names is reached only where a guest could go" {
  needs docker-registry
  start_registry
  export AENV_PLAIN_HTTP_REGISTRIES=$REGISTRY
  AENV_NET=auto start_api
  for registry in "$REGISTRY" "localhost:${REGISTRY#*:}"; do
    for path in /sandboxes-cold /volumes; do
      answers 400 'policy denies' POST "$path" --data "{\"name\": \"a\", \"image\": \"$registry/box\"}"
    done
    answers 403 allowed-registries POST /aenv/pulls --data "{\"source\": \"$registry/box\"}"
  done
  echo "FROM $REGISTRY/box" >Dockerfile
  fails 1 'policy denies' in_network env AENV_URL="$API" AENV_API_KEY="$E2B_API_KEY" aenv-build --quiet
  stop_api
  export AENV_NET_ALLOW=host:${REGISTRY#*:}
  AENV_NET=none start_api
  answers 403 'policy denies' POST /aenv/pulls --data "{\"source\": \"$REGISTRY/box\"}"
  prints_nothing new_requests
  stop_api
  AENV_NET=auto start_api
  answers 404 box POST /aenv/pulls --data "{\"source\": \"$REGISTRY/box\"}"
}

@test "Prometheus gets a histogram for each stage" {
  /usr/bin/python3 -c 'import prometheus_client' || skip "Prometheus's Python client is not installed"
  start_api
  create
  request DELETE "/sandboxes/$(jq -r .sandboxID reply)"
  request GET /metrics
  succeeds /usr/bin/python3 -c 'from prometheus_client.parser import text_fd_to_metric_families as parse
print(*(family.name for family in parse(open("reply")) if family.type == "histogram"))'
  assert_equal "$output" 'aenv_api_request_duration_seconds aenv_api_stage_duration_seconds'
  for stage in admit start remove; do grep -Fx "aenv_api_stage_duration_seconds_count{stage=\"$stage\"} 1" reply; done
  grep -Fx 'aenv_api_requests_total{route="DELETE /sandboxes/*",status="204"} 1' reply
  grep -Fx 'aenv_sandboxes_running 0' reply
}

@test "a wrong field is named, and starts nothing" {
  start_api
  while IFS='|' read -r text fields; do
    answers 400 "$text" POST /v2/sandboxes --data "{\"templateID\": \"base\", $fields}"
  done <<'CASES'
JSON|"timeout":
timeout must be a whole number|"timeout": -1
timeout must be a whole number|"timeout": 1e30
autoResume.enabled must be true or false|"autoResume": {"enabled": "yes"}
metadata must be an object of strings|"metadata": {"a": 1}
metadata can be neither|"metadata": {"api.volume-files": ""}
cannot name a variable|"envVars": {"": "x"}
denyOut: 'a.test' is not an address|"network": {"denyOut": ["a.test"]}
allowOut can hold domains only|"network": {"allowOut": ["a.test"]}
volumeMounts[0].path must be given|"volumeMounts": [{"name": "a"}]
CASES
  answers 400 'JSON object' POST /v2/sandboxes --data '[]'
  answers 400 'templateID must be given' POST /v2/sandboxes
  answers 400 '' POST /v2/sandboxes --data "$(printf '[%.0s' {1..50000})"
  answers 404 "no template 'a'" POST /v2/sandboxes --data '{"templateID": "a"}'
  answers 404 "no volume 'a'" POST /v2/sandboxes --data '{"templateID": "base", "volumeMounts": {"/v": "a"}}'
  answers 400 'limit must be' GET '/v2/sandboxes?limit=0'
  answers 404 'no sandbox' GET /sandboxes/..%2F..
  answers 405 'takes' PUT /v2/sandboxes
  no_vms
}

@test "no request makes the server read a path, a bucket or a registry that is not allowed" {
  AENV_ALLOWED_REGISTRIES=127.0.0.1:5001 start_api
  image=$(busybox_image)
  aenv-pull "oci:$image"
  request POST /v3/templates --data '{"name": "t"}'
  build=/v2/templates/t/builds/$(jq -r .buildID reply)
  for source in {oci,OCI,oci-archive,docker-archive,dir}:"$image" s3://bucket/a:b; do
    for call in "/sandboxes templateID" "/sandboxes-cold image" "/volumes image" "$build fromImage" "$build fromTemplate"; do
      answers 400 'refused over the API' POST "${call% *}" --data "{\"name\": \"a\", \"${call#* }\": \"$source\"}"
    done
  done
  for source in "docker://oci:$image" " oci:$image" "$image"; do
    answers 400 '' POST /sandboxes-cold --data "{\"image\": \"$source\"}"
  done
  answers 400 'allowed' POST /sandboxes-cold --data '{"image": "127.0.0.1:5000/box"}'
  no_vms
}

@test "malformed, oversized and slow requests get their statuses" {
  needs socat
  start_api --client-timeout 1s
  post="POST /v2/sandboxes HTTP/1.1\r\nX-API-Key: $E2B_API_KEY\r\n"
  while IFS='|' read -r expected text; do
    assert_equal "$(printf %b "$text" | raw) for ${text:0:200}" "$expected for ${text:0:200}"
  done <<CASES
400|nonsense\r\n\r\n
400|GET http://a.test/ HTTP/1.1\r\nConnection: close\r\n\r\n
431|GET /health HTTP/1.1\r\nLong: $(printf %040000d 0)\r\n\r\n
413|${post}Content-Length: 2000000\r\nExpect: 100-continue\r\n\r\n
400|${post}Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n
400|${post}Transfer-Encoding: gzip\r\n\r\n
400|${post}Transfer-Encoding: chunked\r\n\r\nzz\r\n
408|GET /health HTTP/1.1\r\n
408|${post}Content-Length: 2\r\n\r\n{
204 401 204|GET /health HTTP/1.1\r\n\r\nPOST /a HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}GET /health HTTP/1.0\r\n\r\n
CASES
  head -c 3000000 /dev/zero >large
  answers 413 'over 1 MiB' POST /v2/sandboxes --header 'Transfer-Encoding: chunked' --data-binary @large
}

@test "silent clients keep nobody out, and one that leaves gets no sandbox" {
  start_api --max-connections 4
  # shellcheck disable=SC2016
  background bash -c 'for _ in {1..20}; do exec {fd}<>/dev/tcp/127.0.0.1/8400; echo -n GET >&$fd; done; : >held; exec sleep 100'
  wait_for 10 test -e held
  request GET /health
  assert_equal "$code" 204
  printf 'POST /sandboxes HTTP/1.1\r\nX-API-Key: %s\r\nContent-Length: 21\r\n\r\n{"templateID":"base"}' "$E2B_API_KEY" |
    in_network bash -c 'cat >/dev/tcp/127.0.0.1/8400'
  wait_for 60 grep -q '"status":499' api.log
  no_vms
}

@test "the code interpreter's port needs the sandbox's token" {
  start_api
  sdk proxy interpreterPort
}

@test "a port that never answers gets only a share of the connections" {
  start_api --max-connections 12
  sdk proxy silentPort
}

@test "a crowd that creates, runs, forks and kills meets only 429, and leaves nothing" {
  start_api --max-sandboxes 10
  read -r rounds _ < <(sdk load crowd 8 4)
  ((rounds > 0))
  no_vms
  prints_nothing ls -A "$AENV_STATE_DIR/tmp"
}
