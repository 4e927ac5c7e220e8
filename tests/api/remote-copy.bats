#!/usr/bin/env bats
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/remote

@test "--copy and sync work through a server" {
  serve
  mkdir -p src/inner
  echo text >src/inner/file
  ln -s inner/file src/link
  succeeds remote aenv-fork box -n 2 --name a --copy src:/src
  assert_equal "$(guest a-1 'cat /src/link') $(guest a-2 'cat /src/link')" "text text"
  guest a-1 'echo made >/src/inner/made'
  echo changed >src/inner/file
  succeeds remote aenv-vm sync src a-1:/src
  succeeds remote aenv-vm sync a-1:/src back
  assert_equal "$(cat back/link back/inner/made | xargs)" "changed made"
  fails 1 "/etc/passwd is not a folder" remote aenv-vm start box --copy src:/etc/passwd
  vm_count_is 2
}
