#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

setup() {
  common_setup
  choose_machine
  mkdir -p src/inner src/empty
  echo text >src/file
}

describe() {
  (cd "$1" && find . -type l -printf '%P %l %Ts\n' -o -printf '%P %y %m %T@\n' -type f -printf '%P %n\n' \
    -exec sha256sum {} + | sort)
}

add_odd_files() {
  head -c 1M /dev/urandom >src/inner/binary
  touch src/$'new\nline' src/$'not \xff UTF-8' "src/$(printf 'n%.0s' {1..255})"
  ln src/file src/inner/hard
  ln -s ../nowhere src/dangling
  mkfifo src/fifo
  chmod 751 src/file
  chmod 555 src/empty
  touch -d '2001-02-03 04:05:06.123456789' src/file src/inner src
}

copies_of() {
  field "$1" '[.disks[] | select(.role == "copy") | .mount_path] | join(" ")'
}

holds() {
  [[ $(cat "$1" 2>/dev/null) == "$2" ]]
}

@test "a folder becomes a disk that clones share, and that snapshots and aenv-lsmt see" {
  add_odd_files
  echo object >src/inner/left-out.o
  succeeds aenv-fork box -n 2 --name a --copy src:/work/src --exclude '*.o'
  assert_equal "$(copies_of a-1)" /work/src
  test "$(field a-1 '.disks[-1].layers[0]')" -ef "$(field a-2 '.disks[-1].layers[0]')"
  succeeds aenv-vm sync a-2:/work/src back
  cp -a src expected && rm expected/inner/left-out.o && touch -r src/inner expected/inner
  assert_equal "$(describe back)" "$(describe expected)"

  aenv-snap create a-1 --name before
  succeeds guest a-1 'cd /work/src; echo mine >own; rm dangling; grep " /work/src " /proc/mounts; df -m . | tail -n 1'
  refute grep -q nobarrier <<<"$output"
  (($(awk '{ print $4 }' <<<"${lines[1]}") > 50000))
  guest a-2 'test ! -e /work/src/own'
  aenv-snap create a-1 --name after
  succeeds aenv-lsmt diff before after --path /work
  assert_equal "$output" $'D\t/work/src/dangling\nA\t/work/src/own'
  assert_equal "$(aenv-lsmt get after --path /work/src/inner/../../src/own)" mine
  succeeds aenv-lsmt blame after --path /work -R --json
  assert_json 'INDEX(.path) | map_values(.created_by) | .["/work/src/file"] == "--copy" and (.["/work/src/own"] | test("after"))'
  fails 3 "was removed by layer" aenv-lsmt blame after --path /work/src/dangling
  aenv-lsmt get after --path /work -o got
  cmp got/src/inner/binary src/inner/binary

  aenv-vm reset a-1
  guest a-1 'cd /work/src; test ! -e own; test -L dangling'
  assert_equal "$(aenv run after --cold -- cat /work/src/own /work/src/file | xargs)" "mine text"
}

@test "many clones are forks of one VM that has mounted the copy, and each is still its own" {
  local count=$((3 * $(getconf _NPROCESSORS_ONLN) + 1))
  ((count <= 25)) || skip "this host has so many cores that it would take $count clones"
  run --separate-stderr aenv-fork box -n "$count" --name a --copy src:/src --trace
  assert_contains "$stderr" "removing the VM that mounted the copies"
  assert_equal "$(aenv-vm ls -q | sort)" "$(sort <<<"$output")"
  assert_equal "$(guest a-1 'cat /src/file; hostname; echo mine >/src/own' | xargs)" "text a-1"
  guest a-2 'test ! -e /src/own'
  assert_equal "$(aenv-lsmt get "$(aenv-snap create a-1)" --path /src/own)" mine
  aenv-vm reset a-1
  assert_equal "$(guest a-1 'test ! -e /src/own; cat /src/file')" text
}

@test "the next copy stores only what has changed, and gc removes the cache" {
  head -c 4M /dev/urandom >src/large
  aenv-vm start box --name a --copy src:/src
  echo TEXT >src/file
  aenv-vm start box --name b --copy src:/elsewhere
  assert_equal "$(guest a 'cat /src/file') $(guest b 'cat /elsewhere/file')" "text TEXT"
  test "$(field a '.disks[-1].layers[0]')" -ef "$(field b '.disks[-1].layers[0]')"
  (($(stat -c %s "$(field b '.disks[-1].layers[1]')") < 100000))
  aenv-store gc --older-than 0s
  prints_nothing ls "$AENV_STATE_DIR/cache/copies"
  assert_equal "$(guest b 'sha256sum </elsewhere/large')" "$(sha256sum <src/large)"

  needs e2fsck
  mapfile -t layers < <(field b '.disks[-1].layers[]')
  aenv-lsmt cat "${layers[@]}" -o disk.raw
  e2fsck -fn disk.raw
}

@test "the command's user owns every kind of copy, and the system's folders stay as they are" {
  mkdir -p overlay/etc
  echo setting >overlay/etc/setting
  succeeds aenv run box -u user --copy src:/one --copy src:/two --copy src:/three --copy src/file:/one/inner \
    --copy src/file:/new/name --copy src:/tmp --copy overlay:/ -- sh -ec '
    cat /one/inner/file /three/file /new/name /tmp/file /etc/setting; touch /one/made /three/inner/made
    stat -c %U:%G /one /one/inner/file /two/file /three /three/file /new/name /etc/setting | uniq
    stat -c %U:%a / /tmp /etc'
  assert_equal "${lines[*]}" "text text text text setting user:user root:755 root:1777 root:755"
}

@test "a later copy wins whatever its times, and the command's own output is not copied" {
  mkdir src/aenv-results-2 other
  echo TEXT >other/file
  touch -d '2001-02-03 04:05:06.7' src/file other/file
  aenv run box -u user --copy src:/new/parent/src --copy other:/new/parent/src -w /new/parent/src -- \
    sh -ec 'cat file; ls; stat -c %U /new /new/parent' >src/output
  assert_equal "$(xargs <src/output)" "TEXT empty file inner user user"
}

@test "a copy hides nothing that the guest has, even on another filesystem" {
  aenv-vm start box --name a
  guest a 'mkdir /memory; sync; mount -t tmpfs none /memory; echo kept >/memory/kept'
  succeeds aenv-fork a --name b --copy src:/memory --copy src:/home/user
  assert_equal "$(guest b 'cat /memory/kept /memory/file /home/user/file' | xargs)" "kept text text"
  assert_equal "$(aenv-vm ls -q | wc -l)" 2
}

@test "sync sends what differs in both directions, and removes on request" {
  add_odd_files
  aenv-vm start box --name a
  succeeds aenv-vm sync src a:/work -u user
  succeeds aenv-vm sync a:/work back
  assert_equal "$(describe back)" "$(describe src)"

  inode=$(guest a 'cd /work; mkdir out; touch out/made extra; stat -c %i inner/binary')
  echo TEXT >src/file
  succeeds aenv-vm sync src a:/work -u user
  assert_equal "$(guest a 'cd /work; cat inner/hard; ls extra; stat -c "%i %U" inner/binary' | xargs)" "TEXT extra $inode user"
  succeeds aenv-vm sync src a:/work --delete --exclude out/
  guest a 'test ! -e /work/extra; test -e /work/out/made'
  touch back/extra
  succeeds aenv-vm sync a:/work back --delete --exclude /out
  assert_equal "$(describe back)" "$(describe src)"

  aenv-vm sync src/file a:/tmp
  aenv-vm sync a:/tmp/file made/
  assert_equal "$(cat made/file)" TEXT
  fails 3 "in VM a: /missing: No such file" aenv-vm sync a:/missing back --delete
  fails 1 "in VM a: /tmp/file is not a folder" aenv-vm sync src a:/tmp/file
  fails 1 "/dev/null is not a file" aenv-vm sync src/file a:/dev/null
  fails 2 "within the other" aenv-vm sync a:/work/out a:/work/ --delete
  fails 1 "is a device" aenv-vm sync a:/dev devices
  fails 1 "copied out of a VM" aenv-vm sync a:/work back/dangling
}

@test "sync --watch follows changes on either side" {
  aenv-vm start box --name a
  guest a 'mkdir /work'
  background aenv-vm sync src a:/work --watch --delete
  background aenv-vm sync a:/work back --watch --delete
  wait_for 60 holds back/file text
  mkdir -p src/new/deeper
  echo one >src/new/deeper/file
  wait_for 60 holds back/new/deeper/file one
  echo two >src/new/deeper/file
  rm src/file
  wait_for 60 holds back/new/deeper/file two
  wait_for 60 test ! -e back/file
}

@test "a bad copy is one line that names it, and leaves no VM" {
  fails 3 "--copy: missing: No such file" aenv-vm start box --copy missing:/src
  fails 2 "HOST:GUEST" aenv-vm start box --copy src:relative
  fails 2 "--exclude needs --copy" aenv-vm start box --exclude x
  fails 1 "/dev/null is a device" aenv-vm start box --copy /dev/null:/x
  fails 1 "/etc/passwd is not a folder" aenv-vm start box --copy src:/etc/passwd
  fails 125 "no user 'nobody'" aenv run box -u nobody --copy src:/src -- true
  chmod 0 src/file
  ((EUID != 0)) || unprivileged=(setpriv '--bounding-set=-dac_override,-dac_read_search' --inh-caps=-all)
  fails 1 "--copy: src/file: Permission denied" "${unprivileged[@]}" aenv-vm start box --copy src:/src
  no_vms
}
