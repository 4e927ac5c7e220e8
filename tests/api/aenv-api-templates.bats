#!/usr/bin/env bats
# Templates, through the real SDKs.
load ../lib/helpers
load ../lib/vm
load ../lib/api

setup_file() { api_setup_file; }
teardown() { api_teardown; }

setup() {
  api_setup
  start_api --stop-timeout 0
}

@test "a template is built with uploads and logs, is cached, and survives a failed build" {
  sdk templates building
}

@test "steps are run again from where the cache is skipped, with the older SDK too" {
  old_sdk templates skippingCache
}

@test "tags are names in the store" {
  sdk templates tags
}

@test "an upload cannot write outside its folder" {
  mkdir outside tree
  echo kept >outside/file
  echo new >tree/file
  ln -s "$PWD/outside" tree/a
  mkfifo tree/pipe
  tar -cPf above.tar -C tree --transform 's|file|../../../../../work/outside/file|' file
  tar -cPf absolute.tar -C tree --transform "s|file|$PWD/outside/file|" file
  tar -cf through.tar -C tree --transform 's|^file|a/file|' a file
  tar -cf special.tar -C tree pipe
  head -c 700 through.tar >cut.tar
  echo 'no archive' >text.tar
  for archive in *.tar; do
    succeeds sdk templates upload "$archive"
    assert_contains "$output" 'error 1 step 1: the uploaded archive'
  done
  assert_equal "$(grep -r . outside)" outside/file:kept
}

@test "a build that the server's end cuts off is reported, and leaves no VM" {
  build=$(sdk templates beginEndlessBuild)
  stop_api
  wait_for 30 no_vms
  start_api
  request GET "/templates/slow/builds/$build/status"
  assert_json '.status == "error" and (.reason.message | contains("server stopped")) and any(.logs[]; . == "42")'
}
