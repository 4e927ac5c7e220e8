#!/usr/bin/env bats
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/network

@test "a client's network policy holds, changes, goes to forks, and opens nothing private" {
  find_sdk || skip "the E2B SDKs are not installed; run tests/lib/e2b-sdk --install"
  start_api
  sdk sandboxes egress "$GOOD" "$OTHER" "$PRIVATE"
}
