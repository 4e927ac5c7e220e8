# shellcheck shell=bash disable=SC2034,SC2154
# For tests of aenv-api, in the private network of scripts/sandbox.sh. What the real SDKs do is in tests/api/e2b/.

API=http://127.0.0.1:8400

find_sdk() {
  E2B_SDK_FOLDER=$("$ROOT/tests/lib/e2b-sdk" 2>/dev/null) && export E2B_SDK_FOLDER
}

# start_api [OPTION...]: sets $API_PID, and all that the SDKs need. Its log is api.log.
start_api() {
  # shellcheck disable=SC2016
  background sh -c 'exec aenv-api --listen 8400 "$@" 2>>api.log' - "$@"
  API_PID=$!
  wait_for 20 listening 8400
  E2B_API_KEY=$(aenv-api --print-key)
  # Whichever is missing would stand for E2B's own service.
  export E2B_API_KEY E2B_API_URL=$API E2B_SANDBOX_URL=$API E2B_VOLUME_API_URL=$API API_PID
}

stop_api() {
  kill "$API_PID"
  wait_for 30 process_gone "$API_PID"
}

# sdk FILE CASE [ARGUMENT...]: runs that export of tests/api/e2b/FILE.mjs.
sdk() {
  in_network "$E2B_SDK_FOLDER/bin/node" "$ROOT/tests/api/e2b/run.mjs" "$@"
}

# old_sdk FILE CASE: the same with the release that uses the v1 routes.
old_sdk() {
  E2B_PACKAGE=e2b-v1 sdk "$@"
}

# request METHOD PATH [CURL-OPTION...]: with the key. Sets $code and $output.
request() {
  code=$(in_network curl --silent --show-error --max-time 100 --request "$1" --header "X-API-Key: $E2B_API_KEY" \
    --output reply --dump-header reply.head --write-out '%{http_code}' "${@:3}" "$API$2")
  output=$(cat reply)
}

# answers STATUS TEXT METHOD PATH [CURL-OPTION...]: an error in the protocol's form, whose message holds TEXT.
answers() {
  request "${@:3}"
  assert_equal "$code $(jq .code reply)" "$1 $1" || complain "${*:3}"
  [[ -z $2 ]] || assert_contains "$(jq -r .message reply)" "$2"
}

# refuses_plain_text URL: a server accepts the connection, and then closes it or sends a TLS alert.
refuses_plain_text() {
  exits '1|52|56' '' in_network curl --silent --show-error --max-time 20 "$1"
}

# refuses_client CURL-ARGUMENT...: a server accepts the connection, and ends it over the client's certificate. Which
# status curl then has depends on how far it had got with its request.
refuses_client() {
  exits '16|35|52|55|56' '' in_network curl --silent --show-error --max-time 20 --insecure "$@"
}

seed_api() {
  boot_box
  aenv-store tag box base
}

# What files that need only the busybox image, as "base", call from their setup_file and setup.
api_setup_file() {
  needs_kernel
  needs qemu-system-x86_64 busybox jq curl
  find_sdk || skip "the E2B SDKs are not installed; run tests/lib/e2b-sdk --install"
  seed_state "${1:-seed_api}"
}

api_setup() {
  common_setup
  choose_machine
  needs_private_network
}

api_teardown() {
  if [[ -z ${BATS_TEST_COMPLETED-} ]]; then tail -n 12 api.log || true; fi
  common_teardown
}
