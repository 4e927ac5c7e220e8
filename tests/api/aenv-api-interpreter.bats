#!/usr/bin/env bats
# The template of scripts/deploy/code-interpreter, with its real Jupyter kernel, through the real SDK.
# shellcheck disable=SC2034
: "${BATS_TEST_TIMEOUT:=400}"
load ../lib/helpers
load ../lib/vm
load ../lib/api

build_template() {
  choose_machine
  aenv-pull "oci:$image" --name packages
  aenv-build --quiet --memory 1G --build-arg BASE=packages "$ROOT/scripts/deploy/code-interpreter"
}

setup_file() {
  image=$("$ROOT/tests/images/make-interpreter-image" --if-cached) || skip "run tests/images/make-interpreter-image first"
  api_setup_file build_template
}

setup() {
  api_setup
  start_api
}

teardown() { api_teardown; }

@test "code keeps its state across errors, timeouts, a pause and a fork" {
  sdk interpreter state
}

@test "a chart is a PNG, and a table is HTML" {
  sdk interpreter chart
}

@test "contexts are apart, and can be restarted and removed" {
  sdk interpreter contexts
}

@test "a WebSocket passes through the proxy" {
  sdk proxy webSocket
}
