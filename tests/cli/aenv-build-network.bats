#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2154
# The network that steps have, and the one that clones have.

load ../lib/helpers
load ../lib/vm
load ../lib/build
load ../lib/images
load ../lib/api
load ../lib/network

@test "steps have the host's network unless they decline it, and a template's policy binds only its clones" {
  cat >aenv.yaml <<'END'
name: n
from: curl
steps:
  - run: curl --fail --output /page http://other.test
  - run: --network=none curl http://203.0.113.11; echo $? >>/page
build-network: auto
network: {allow: [good.test]}
END
  builds RRR
  assert_equal "$(file_of n /page)" $'other\n7'
  vm=$(start n)
  reaches "$vm" good http://good.test
  refused "$vm" 6 http://other.test
}

@test "steps keep to the policy that they are given" {
  printf '%s\n' 'FROM curl' 'RUN curl -s http://good.test && curl -sS http://other.test' >Dockerfile
  run -1 in_network aenv-build --allow good.test
  assert_equal "${lines[0]}" 'aenv-build: | good'
  assert_contains "${lines[-1]}" 'exit status 6'
}

@test "a step that passed in spite of a denial names it, and runs again once the policy is mended" {
  printf '%s\n' 'FROM curl' 'RUN curl -s http://other.test >/page || true' >Dockerfile
  for steps in R C; do
    run -0 --separate-stderr in_network aenv-build --no-snapshot --json --allow good.test
    assert_json '.steps[0].cached == ($steps == "C")' --arg steps $steps
    assert_contains "$stderr" 'it passed, but the network policy denied other.test'
  done
  builds R --no-snapshot --net none
  builds C --no-snapshot --net none
  builds R --no-snapshot --name n --allow other.test
  assert_equal "$(file_of n /page)" other
  builds C --no-snapshot --allow good.test,other.test
}

# cgi NAME LINE: http://good.test/cgi-bin/NAME runs that line.
cgi() {
  mkdir -p www/good/cgi-bin
  printf '%s\n' '#!/bin/sh' "$2" >"www/good/cgi-bin/$1"
  chmod +x "www/good/cgi-bin/$1"
}

@test "ADD reaches only what a step could, also after a redirect" {
  # add_is_denied URL OPTION...
  add_is_denied() {
    dockerfile "ADD $1 /page"
    fails 1 'ADD can reach only what RUN can' in_network aenv-build --no-snapshot "${@:2}"
  }
  cgi redirect 'printf "HTTP/1.0 302 Found\r\nLocation: http://%s/\r\n\r\n" "$QUERY_STRING"'
  for host in 127.0.0.1 "$HOST" "$PRIVATE" "$LINK_LOCAL" private.good.test six.good.test; do
    add_is_denied "http://$host/"
    add_is_denied "http://good.test/cgi-bin/redirect?$host"
  done
  add_is_denied http://good.test/ --net none
  add_is_denied 'http://good.test/cgi-bin/redirect?unasked.test' --allow good.test
  refute grep unasked.test dns.log
}

@test "ADD downloads at every build, or with a checksum once, and logs in with a secret" {
  cgi login 'printf "HTTP/1.0 200 OK\r\n\r\n"; echo "$HTTP_AUTHORIZATION" | tr a-z A-Z'
  echo one >www/private/file
  dockerfile "ADD --checksum=$(digest_of <www/private/file) http://$PRIVATE/file /pinned" \
    "ADD http://$PRIVATE/file?x=1 http://good.test/cgi-bin/login /latest/"
  export TOKEN=sesame
  options=(--no-snapshot --allow "$PRIVATE,good.test" --secret 'id=HTTP_AUTH_TOKEN_good.test,env=TOKEN')
  builds RR "${options[@]}"
  builds CC "${options[@]}"
  echo two >www/private/file
  builds CR "${options[@]}" --name n
  assert_equal "$(file_of n /pinned) $(file_of n /latest/file) $(file_of n /latest/login)" 'one two BEARER SESAME'
  fails 4 "has the checksum $(digest_of <www/private/file)" in_network aenv-build "${options[@]}" --no-cache
}

@test "a server downloads for ADD to its disk, as far as a step could reach, and only while its client waits" {
  # Its own proxy is not for clients, and this one would fail them.
  AENV_NET_ALLOW=good.test http_proxy=http://127.0.0.1:1 start_api
  client=("${NETWORK_ENTRY[@]}" env "AENV_URL=$API" "AENV_API_KEY=$E2B_API_KEY" aenv-build --no-snapshot)
  head -c 300k /dev/urandom >www/good/first
  dockerfile 'ADD http://good.test/first http://good.test/index.html /'
  succeeds "${client[@]}" --name n
  file_of n /first | cmp - www/good/first
  assert_equal "$(file_of n /index.html)" good
  for narrower in --deny=good.test --net=none; do
    fails 1 'ADD can reach only what RUN can' "${client[@]}" "$narrower"
  done
  for host in other.test "$PRIVATE" 127.0.0.1; do
    dockerfile "ADD http://$host/ /page"
    fails 1 'ADD can reach only what RUN can' "${client[@]}"
  done

  truncate -s 200M www/good/large
  dockerfile "ADD --checksum=$(digest_of </dev/null) http://good.test/large /"
  fails 4 "has the checksum $(digest_of <www/good/large)" "${client[@]}"
  # A sanitizer's own memory would count.
  [[ ${TSAN_OPTIONS-} ]] || (($(awk '/^VmHWM/ { print $2 }' "/proc/$API_PID/status") < 100 * 1024))

  cgi endless 'printf "HTTP/1.0 200 OK\r\n\r\n"; trap "" PIPE; : >begun; while seq 100; do sleep 0.1; done; : >ended'
  # With a checksum the download begins only once the step's VM is up.
  dockerfile "ADD --checksum=$(digest_of </dev/null) http://good.test/cgi-bin/endless /"
  "${client[@]}" 3>&- &
  wait_for 60 test -e www/good/cgi-bin/begun
  kill -KILL $!
  wait_for 30 test -e www/good/cgi-bin/ended
  wait_for 30 no_vms
}

@test "a server whose guests have no uplink connects nowhere for a client" {
  background env AENV_NET_UPLINK=none aenv-api --listen 8400
  wait_for 20 listening 8400
  client=(in_network env "AENV_URL=$API" "AENV_API_KEY=$(aenv-api --print-key)")
  dockerfile 'ADD http://good.test/ /page'
  fails 1 'ADD can reach only what RUN can' "${client[@]}" aenv-build --no-snapshot
  fails 1 'policy denies' "${client[@]}" aenv-pull good.test/image
}

@test "ADD's downloads leave the disk's reserve free, and are not tried again for it" {
  cgi counted 'echo asked >>requests; printf "HTTP/1.0 200 OK\r\n\r\nbody"'
  dockerfile 'ADD http://good.test/cgi-bin/counted /page'
  AENV_DISK_RESERVE=1000T fails 75 'kept in reserve' in_network aenv-build --no-snapshot
  assert_equal "$(<www/good/cgi-bin/requests)" asked
}

@test "a service that needs the network is not started again with less of it" {
  echo 'FROM curl' >Dockerfile
  builds R --name n --start-cmd 'curl -s http://other.test >/page; touch /up' --ready-cmd 'test -e /up'
  fails 1 'used the network when it was built' start n --memory 192M --net none
  fails 1 'the network policy denied other.test' start n --memory 192M --allow good.test
  no_vms
  assert_equal "$(guest "$(start n --memory 192M)" 'cat /page')" other
}
