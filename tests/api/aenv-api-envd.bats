#!/usr/bin/env bats
# Commands, files and ports of a sandbox, through the real SDKs.
load ../lib/helpers
load ../lib/vm
load ../lib/api

setup_file() { api_setup_file; }
teardown() { api_teardown; }

setup() {
  api_setup
  start_api --domain Sandboxes.Test
}

@test "commands have their user, folder, variables, status and timeout" {
  sdk commands basics
  old_sdk commands basics
}

@test "a background command outlives its client and a pause, and takes input and signals" {
  sdk commands background
  old_sdk commands background
}

@test "a terminal is typed into, resized and reattached" {
  sdk commands terminal
  old_sdk commands terminal
}

@test "large input and output arrive whole" {
  sdk commands largeStreams
}

@test "streams have tags and keepalives, and a malformed one gets its reason" {
  sdk commands wire
}

@test "files are written in every form, and read back" {
  sdk files readAndWrite
  old_sdk files readAndWrite
}

@test "folders are made, listed, moved and removed" {
  sdk files folders
  old_sdk files folders
}

@test "a watch streams its events" {
  sdk files watching
  old_sdk files watching
}

@test "a watcher keeps its events until they are asked for, across pauses" {
  sdk files pollingWatcher
}

@test "a signed link is good for one file, user, direction and sandbox" {
  sdk files signedLinks
  old_sdk files signedLinks
}

@test "an upload that fails changes nothing" {
  sdk files brokenUploads
  refute grep kept api.log
}

@test "a file passes through without being held" {
  peak_mib=$(sdk files largeFile 64)
  [[ -z ${TSAN_OPTIONS-} ]] || skip "the sanitizer's own memory would count"
  ((${peak_mib%.*} < 48))
}

@test "ports are reached by host or by header, and the guest sees no secret" {
  sdk proxy routing
}

@test "private ports need the traffic token, and only traffic with it wakes a sandbox" {
  sdk proxy tokensAndWaking
}

@test "bodies and events stream both ways, and one that is cut off never passes for whole" {
  sdk proxy streaming
}
