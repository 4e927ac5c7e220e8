#!/usr/bin/env bats
load ../lib/helpers

# An image of three steps, named "one", "two" and "three" as it grows.
make_images() {
  command -v umoci >/dev/null || return 0
  umoci init --layout oci
  umoci new --image oci:latest
  mkdir -p one/{etc,usr/lib,var/cache} two/{etc,opt/tool} three/{etc,var/cache}
  seq 200000 >one/var/cache/big
  echo kept >one/etc/kept
  echo first >one/etc/changed
  echo secret >one/etc/tightened
  echo library >one/usr/lib/libc
  ln -s usr/lib one/lib
  ln -s /etc/../../etc/kept one/etc/link
  ln -s loop one/etc/loop
  echo other >two/etc/changed
  echo secret >two/etc/tightened
  chmod 600 two/etc/tightened
  echo tool >two/opt/tool/$'odd\nname\e'
  touch three/var/cache/.wh.big
  echo kept >three/etc/kept
  local step
  for step in one two three; do
    tar -C $step --numeric-owner --owner=0 --group=0 --mtime=@1700000000 -cf $step.tar .
    umoci raw add-layer --image oci:latest --history.created_by "RUN step $step" $step.tar
    aenv-pull oci:oci:latest --name $step --size 128M >/dev/null
  done
}

setup_file() { seed_state make_images; }

setup() {
  common_setup
  needs umoci mke2fs debugfs
}

# A tree of the things that ext4 stores in different ways.
make_tree() {
  mkdir -p tree/{many,empty}
  (cd tree/many && seq 600 | xargs touch)
  seq 100000 >tree/large
  ln tree/large tree/second-name
  echo tiny >tree/tiny
  chmod 751 tree/tiny tree/empty
  ln -s tiny tree/short
  ln -s "$(printf 'long/%.0s' {1..30})" tree/long
  local piece
  for piece in {0..20}; do echo "piece $piece" | dd of=tree/sparse bs=1M seek="$piece" conv=notrunc status=none; done
  touch -h -d @1234567890 tree/*
}

listing_of() {
  (cd "$1" && find . -mindepth 1 -name lost+found -prune -o -printf '%p %y %m %Ts %l\n' -type f -printf '%n %s\n' | sort)
}

@test "the golden ext4 stack holds the files that it should" {
  needs_shared golden
  local path expected actual stack=("$SHARED"/golden/ext4-[01].tar)
  aenv-lsmt get "${stack[@]}" --path / -o root
  while IFS=$'\t' read -r path expected; do
    case $expected in
      dir) actual=$([[ -d root/$path ]] && echo dir) ;;
      '-> '*) actual="-> $(readlink "root/$path")" ;;
      *) actual=$(sha256sum <"root/$path" | cut -d' ' -f1) ;;
    esac
    assert_equal "$path $actual" "$path $expected"
  done <"$SHARED/golden/ext4-tree.tsv"
  assert_equal "$(aenv-lsmt ls "${stack[@]}" -Rq | grep -vx /lost+found | cut -c2- | sort)" \
    "$(cut -f1 "$SHARED/golden/ext4-tree.tsv" | sort)"
  succeeds aenv-lsmt verify "${stack[@]}" --filesystem
}

@test "get does not write through a link that an earlier get copied out" {
  mkdir -p tree/work
  echo mine >precious
  echo guest >tree/log
  ln -s "$PWD/precious" tree/work/log
  mke2fs -q -t ext4 -d tree disk.raw 4M
  aenv-lsmt import disk.raw -o disk.lsmt
  aenv-lsmt get disk.lsmt --path /work -o results
  fails 1 "copied out of a VM" aenv-lsmt get disk.lsmt --path /log -o results/log
  fails 1 "copied out of a VM" aenv-lsmt get disk.lsmt --path /log -o results
  assert_equal "$(<precious)" mine
}

@test "get gives back the tree that mke2fs was given, however it was formatted" {
  make_tree
  local options
  for options in "-t ext4 -b 4096" "-t ext2 -b 1024" "-t ext4 -O inline_data,meta_bg,^resize_inode"; do
    rm -rf disk.raw copy
    # shellcheck disable=SC2086
    mke2fs -q $options -d tree disk.raw 32M
    aenv-lsmt import disk.raw -o disk.lsmt
    succeeds aenv-lsmt get disk.lsmt --path / -o copy
    diff -r --no-dereference -x lost+found tree copy
    assert_equal "$(listing_of copy)" "$(listing_of tree)"
    (($(du -k copy/sparse | cut -f1) < 1024))
    aenv-lsmt get disk.lsmt --path sparse | cmp - tree/sparse
  done
  fails 2 "copy already exists" aenv-lsmt get disk.lsmt --path / -o copy
}

@test "ls shows modes, large owners, devices and attributes" {
  mke2fs -q -t ext4 disk.raw 8M
  debugfs -w disk.raw -f - &>/dev/null <<'SCRIPT'
mknod null c 1 3
mknod disk b 259 300
write /dev/null ping
sif ping mode 0104755
sif ping uid 100000
sif ping mtime 21000101000000
ea_set ping user.note hello
SCRIPT
  aenv-lsmt import disk.raw -o disk.lsmt
  succeeds aenv-lsmt ls disk.lsmt --json
  assert_json 'map(.device | values) == [[259, 300], [1, 3]] and .[-1].xattrs == {"user.note": "hello"}'
  succeeds aenv-lsmt ls disk.lsmt --path ping
  assert_equal "$(tr -s ' ' <<<"${lines[1]}")" "-rwsr-xr-x 100000:0 0 2100-01-01 00:00:00 /ping"
  fails 2 "is a special file" aenv-lsmt get disk.lsmt --path null
}

@test "links are followed inside the disk, and odd names stay harmless" {
  assert_equal "$(aenv-lsmt get three --path /lib/libc)" library
  assert_equal "$(aenv-lsmt get three --path etc/link)" kept
  assert_equal "$(aenv-lsmt ls three --path /lib -q) $(aenv-lsmt ls three --path /lib/ -q)" "/lib /usr/lib/libc"
  fails 1 "Too many levels of symbolic links" aenv-lsmt get three --path /etc/loop
  fails 3 "/etc/kept/x: no such file" aenv-lsmt get three --path /etc/kept/x
  succeeds aenv-lsmt ls three --path /opt/tool -q
  [[ $output == /opt/tool/odd*name* && $output != *[$'\n\e']* ]]
  aenv-lsmt ls three --path /opt/tool -z | cmp - <(printf '/opt/tool/odd\nname\e\0')
}

@test "blame names the step that last wrote each file, though they share a block of inodes" {
  succeeds aenv-lsmt blame three --path /etc --json
  assert_equal "$(jq -r '.[] | "\(.path) \(.created_by)"' <<<"$output")" "/etc/changed RUN step two
/etc/kept RUN step three
/etc/link RUN step one
/etc/loop RUN step one
/etc/tightened RUN step two"
  succeeds aenv-lsmt blame three --path /lib/libc
  [[ ${lines[1]} == *" /usr/lib/libc  RUN step one" ]]
  fails 3 "RUN step three)" aenv-lsmt blame three --path /var/cache/big
  assert_contains "$stderr" "was removed by layer"
  fails 3 "no such file" aenv-lsmt blame three --path /never
}

@test "diff says what differs and how, and --exit-code says whether" {
  succeeds aenv-lsmt diff one three
  assert_equal "$(cut -c1-30 <<<"$output" | tr '\t' ' ' | sed 's/odd.*/odd/')" "M /etc/changed content
M /etc/tightened mode
A /opt
A /opt/tool
A /opt/tool/odd
D /var/cache/big"
  run -1 aenv-lsmt diff three one --path /var --exit-code --json
  assert_json '. == [{path: "/var/cache/big", change: "added", type: "file", differences: []}]'
  succeeds aenv-lsmt diff two three --path /etc --exit-code
  assert_empty "$output"
  fails 3 "no such file on either disk" aenv-lsmt diff one two --path /never
}

@test "a byte changed in place is found by diff, blame and owner" {
  make_tree
  mke2fs -q -t ext4 -b 4096 -d tree disk.raw 32M
  aenv-lsmt import disk.raw -o base.lsmt
  local block
  block=$(debugfs -R 'bmap large 100' disk.raw 2>/dev/null)
  printf x | dd of=disk.raw bs=4096 seek="$block" conv=notrunc status=none
  aenv-lsmt import disk.raw --base base.lsmt -o top.lsmt
  assert_equal "$(aenv-lsmt diff --base base.lsmt base.lsmt top.lsmt | cut -f2 | xargs)" "/large /second-name"
  succeeds aenv-lsmt blame base.lsmt top.lsmt -R --json
  assert_json 'map(select(.layer == 1).path) == ["/large", "/second-name"]'
  succeeds aenv-lsmt owner base.lsmt top.lsmt --sector $((block * 8 + 1)) --json
  assert_json 'map([.path, .layer, .use, .file_offset_bytes]) == [["/large", 1, "data", 410112], ["/second-name", 1, "data", 410112]]'
  assert_contains "$(aenv-lsmt owner base.lsmt --offset 1024)" "superblock of group 0"
  assert_contains "$(aenv-lsmt owner base.lsmt --offset 31M)" "unused"
}

@test "du shows the file that makes a layer large, and that a later step hid it" {
  local filter='.[] | select(.created_by == "RUN step one")'
  succeeds aenv-lsmt du two --top 1 --json
  assert_json "$filter"' | .files == [{path: "/var/cache/big", bytes: 1290240, hidden_bytes: 0}]'
  succeeds aenv-lsmt du three --top 1 --json
  assert_json "$filter"' | .files[0].hidden_bytes == 1290240 and .hidden_bytes >= 1290240'
  assert_json 'all(.bytes == (.files | map(.bytes) | add) + .other_files.bytes + .overhead.bytes)'
  [[ $(aenv-lsmt du three) =~ 1.2\ MiB\ +1.2\ MiB\ +/var/cache/big ]]
}

@test "the journal is replayed as e2fsck replays it" {
  mkdir tree
  local name format blocks
  for name in a b c d; do printf "%4096s" $name >tree/$name; done
  printf "%4096s" first >first
  printf "%4096s" second >second
  # It begins as the journal's own blocks do, so it is stored escaped.
  printf "\xc0\x3b\x39\x98%4092s" magic >magic
  for format in "^metadata_csum,^64bit|" "^metadata_csum|" "metadata_csum|-c -v 2" "metadata_csum|-c -v 3"; do
    rm -rf disk.raw ours theirs
    mke2fs -q -t ext4 -b 4096 -O "${format%|*}" -d tree disk.raw 32M
    mapfile -t blocks < <(printf 'bmap %s 0\n' a b c d | debugfs -f - disk.raw 2>/dev/null | grep -E '^[0-9]+$')
    debugfs -w disk.raw -f - &>/dev/null <<SCRIPT
journal_open ${format#*|}
journal_write -b ${blocks[0]} first
journal_write -b ${blocks[1]} first
journal_write -b ${blocks[0]} second
journal_write -r ${blocks[1]}
journal_write -b ${blocks[2]} magic
journal_write -b ${blocks[3]} -c first
journal_close
SCRIPT
    aenv-lsmt import disk.raw -o disk.lsmt
    succeeds aenv-lsmt get disk.lsmt --path / -o ours
    e2fsck -fy disk.raw &>/dev/null || (($? == 1))
    mkdir theirs
    debugfs -R 'rdump / theirs' disk.raw 2>/dev/null
    diff -r ours theirs
    cmp ours/a second
    cmp ours/b tree/b
    cmp ours/d tree/d
  done
}

@test "verify names the files that a bad block affects" {
  mkdir tree
  echo fine >tree/fine
  head -c 1M /dev/urandom >tree/victim
  mke2fs -q -t ext4 -b 4096 -d tree disk.raw 32M
  aenv-lsmt import disk.raw -o disk.lsmt
  aenv-lsmt compress disk.lsmt -o disk.z
  head -c 10000 /dev/zero | dd of=disk.z bs=500K seek=1 conv=notrunc status=none
  fails 4 "fails its checksum" aenv-lsmt verify disk.z --json
  assert_json '.faults | length == 1 and .[0].files == ["/victim"]'
  fails 4 "/victim: disk.z: compressed block" aenv-lsmt get disk.z --path / -o copy
  assert_equal "$(ls -A)" "$(printf '%s\n' disk.lsmt disk.raw disk.z tree)"
  assert_equal "$(aenv-lsmt get disk.z --path fine)" fine
}

@test "verify finds a changed byte in a stored layer by its digest" {
  local layer
  layer=$(aenv-lsmt layers two | tail -n 1)
  chmod u+w "$layer"
  printf x | dd of="$layer" bs=1 seek="$(grep -abo other "$layer" | cut -d: -f1)" conv=notrunc status=none
  fails 4 "does not match its digest" aenv-lsmt verify two --json
  assert_json '.faults[0] | .created_by == "RUN step two" and (.files | index("/etc/changed"))'
  succeeds aenv-lsmt verify one
}

@test "a filesystem that loops or names a path outside is refused" {
  mkdir -p tree/dir/inner
  touch tree/aaaaaaaaa
  mke2fs -q -t ext4 -O ^metadata_csum -d tree disk.raw 8M
  sed 's|aaaaaaaaa|../escape|' disk.raw >named.raw
  aenv-lsmt import named.raw -o named.lsmt
  fails 4 "the impossible name '../escape'" aenv-lsmt get named.lsmt --path / -o copy
  [[ ! -e escape && ! -e copy ]]
  debugfs -w -R 'link dir dir/inner/again' disk.raw 2>/dev/null
  aenv-lsmt import disk.raw -o loop.lsmt
  fails 4 "/dir/inner/again: the directory has a second name" aenv-lsmt ls loop.lsmt -R
  fails 4 "the directory has a second name" aenv-lsmt diff loop.lsmt loop.lsmt
  fails 4 "/dir/inner/again" aenv-lsmt verify loop.lsmt --filesystem
  aenv-lsmt import "$BATS_TEST_FILENAME" -o text.lsmt
  fails 4 "holds no ext4 filesystem" aenv-lsmt ls text.lsmt
}

@test "a snapshot's disk shows what the guest wrote, and blame names the snapshot" {
  needs_kernel
  local vm first
  vm=$(aenv-vm start "$(aenv-pull "oci:$(busybox_image)" --size 128M)" --memory 128M)
  aenv-vm exec "$vm" -- sh -c 'mkdir /work && cd /work && seq 50000 >early && echo 1 >late && touch gone'
  first=$(aenv-snap create "$vm" --name first)
  aenv-vm exec "$vm" -- sh -c 'cd /work && cat early >/dev/null && echo 2 >>late && rm gone'
  aenv-snap create "$vm" --name second >/dev/null
  succeeds aenv-lsmt blame second --path /work --json
  assert_json ".[0] == .[0] + {path: \"/work/early\", snapshot: \"$first\"} and (.[1].created_by | endswith(\" second\"))"
  assert_equal "$(aenv-lsmt diff first second --path /work | xargs)" "D /work/gone M /work/late content"
  succeeds aenv-lsmt verify second
  succeeds aenv-lsmt verify second --memory

  # The files are still only in the journal, which e2fsck replays to the same result.
  aenv-lsmt cat second -o disk.raw
  assert_contains "$(debugfs -R features disk.raw 2>&1)" needs_recovery
  e2fsck -fy disk.raw >/dev/null || (($? == 1))
  aenv-lsmt import disk.raw -o replayed.lsmt
  succeeds aenv-lsmt diff second replayed.lsmt --times --exit-code
  aenv-lsmt get second --path /work/early | cmp - <(seq 50000)
}
