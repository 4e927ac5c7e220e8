#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

setup() {
  common_setup
  choose_machine
  aenv-vm start box --name a >/dev/null
  mkdir -p src/inner
  echo text >src/file
}

describe() {
  (cd "$1" && find . -type l -printf '%P %l %Ts\n' -o -printf '%P %y %m %n %T@\n' -type f -exec sha256sum {} + | sort)
}

@test "a tree comes back with its modes, links, times and odd names" {
  head -c 3M /dev/urandom >src/inner/binary
  touch src/$'new\nline' src/$'not \xff UTF-8' src/größe src/--dashes "src/$(printf 'n%.0s' {1..255})"
  ln src/file src/inner/hard
  ln -s ../nowhere src/dangling
  ln -s /etc src/absolute
  mkfifo src/fifo
  chmod 751 src/file
  chmod 700 src/inner
  touch -d '2001-02-03 04:05:06.789' src/file src/inner src
  succeeds aenv-vm cp src a:/made/parents/work
  assert_equal "$(guest a 'cd /made/parents/work; cat file größe; stat -c "%a %h %u" file')" $'text\n751 2 0'
  succeeds aenv-vm cp a:/made/parents/work back
  assert_equal "$(describe back)" "$(describe src)"
}

@test "a copy goes into a folder that exists, and DIR/. is its contents" {
  aenv-vm cp src a:/tmp
  aenv-vm cp src/ a:/root/
  aenv-vm cp src/. a:/var/tmp
  aenv-vm cp src/file a:/renamed
  aenv-vm cp src/file a:/new/
  aenv-vm cp src/file a:
  succeeds guest a 'cat /tmp/src/file /root/src/file /var/tmp/file /renamed /new/file /file; stat -c %a /var/tmp'
  assert_equal "${lines[*]}" "text text text text text text 1777"
  aenv-vm cp a:/proc/version version
  grep -q Linux version
  mkdir out
  aenv-vm cp a:/tmp/src/. out
  aenv-vm cp a:/tmp/src out
  aenv-vm cp a:/renamed ./with:colon
  assert_equal "$(cat out/file out/src/file with:colon | xargs)" "text text text"
  succeeds aenv-vm cp a:/renamed /dev/fd/1
  assert_equal "$output" text
  guest a 'ln -s renamed /link'
  echo other >other
  aenv-vm cp other a:/link
  assert_equal "$(guest a 'readlink /link; cat /renamed' | xargs)" "renamed other"
}

@test "copies can belong to a user, and go from one VM to another" {
  aenv-vm cp src a:/work -u user
  assert_equal "$(guest a 'stat -c %U:%G /work /work/file' | xargs)" "user:user user:user"
  aenv-vm start box --name ci/job:1
  succeeds aenv-vm cp a:/work ci/job:1:/got
  assert_equal "$(guest ci/job:1 'cat /got/file')" text
}

@test "a failed copy names the path and the side" {
  fails 3 "missing: No such file" aenv-vm cp missing a:/work
  fails 3 "in VM a: /missing: No such file" aenv-vm cp a:/missing .
  fails 3 "no VM 'b'" aenv-vm cp src b:/work
  fails 2 "neither path" aenv-vm cp src other
  fails 1 "/etc/passwd is not a folder" aenv-vm cp src a:/etc/passwd
  succeeds guest a 'test ! -e /work'
}

@test "a copy that runs out of room leaves the file that was there" {
  guest a 'mount -t tmpfs -o size=1M small /tmp; echo old >/tmp/big'
  head -c 4M /dev/urandom >big
  fails 1 "No space left on device; free some space in the VM" aenv-vm cp big a:/tmp
  guest a 'yes | head -c 8000000 >/large'
  AENV_DISK_RESERVE=1000T fails 75 "is kept in reserve" aenv-vm cp a:/large large
  [[ ! -e large ]]
  assert_equal "$(guest a 'ls -A /tmp; cat /tmp/big' | xargs)" "big old"
}

@test "what comes out of a guest cannot reach beyond its destination" {
  mkdir outside
  guest a "mkdir /out; ln -s '$PWD/outside' /out/link; touch /out/setuid; chmod 4755 /out/setuid"
  aenv-vm cp a:/out/. results
  assert_equal "$(stat -c %a results/setuid)" 755
  guest a 'rm /out/link; mkdir /out/link; touch /out/link/planted'
  fails 1 "results/link is a symbolic link" aenv-vm cp a:/out/. results
  fails 1 "copied out of a VM" aenv-vm cp a:/out/link/. results/link
  fails 1 "copied out of a VM" aenv-vm cp results/link/. a:/taken
  prints_nothing ls outside
  fails 1 "is a device" aenv-vm cp a:/dev/null device

  # Archives that no honest agent sends.
  local name
  for name in ../outside/planted tree/../outside/planted "$PWD/outside/planted" other; do
    tar -cPf hostile.tar --no-recursion --transform "s|^src/file\$|$name|;s|^src\$|tree|" src src/file
    rm -rf unpacked
    exits 4 'is outside' aenv-guest unpack unpacked src <hostile.tar
    prints_nothing find . -path './outside/*' -o -path './unpacked/*'
  done
}
