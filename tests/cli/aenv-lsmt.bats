#!/usr/bin/env bats
# Layers and stacks as bytes. aenv-lsmt-files.bats has the commands that read the filesystem.
load ../lib/helpers

# write_at FILE OFFSET: stdin goes there.
write_at() {
  dd of="$1" seek="$2" oflag=seek_bytes conv=notrunc bs=64K status=none
}

# Two 1 MiB disks and their layers. The second overwrites one page, zeroes another and adds a third.
make_stack() {
  truncate -s 1M old.raw
  seq 100000 | head -c 64K | write_at old.raw 0
  cp old.raw new.raw
  echo changed | write_at new.raw 4K
  head -c 4K /dev/zero | write_at new.raw 16K
  echo added | write_at new.raw 512K
  aenv-lsmt import old.raw -o base.lsmt
  aenv-lsmt import new.raw --base base.lsmt -o top.lsmt
}

# golden_hash FILE...: of the stack, with the names taken from the golden folder.
golden_hash() {
  (cd "$SHARED/golden" && aenv-lsmt verify "$@" >/dev/null && aenv-lsmt cat "$@" | sha256sum | cut -d' ' -f1)
}

@test "every golden stack verifies and reads to its hash" {
  needs_shared golden
  local name files hash count=0
  while read -r name files; do
    read -ra files <<<"$files"
    hash=${files[-1]}
    assert_equal "$name $(golden_hash "${files[@]::${#files[@]}-1}")" "$name $hash"
    count=$((count + 1))
  done < <(cat "$SHARED"/golden/expected{,-upper}.tsv)
  ((count >= 19))
}

@test "every golden ZFile decompresses to the layer that it is named after" {
  needs_shared golden
  local zfile
  for zfile in "$SHARED"/golden/l[012].*.{zfile,tar}; do
    aenv-lsmt decompress "$zfile" -o - | cmp - "${zfile%.*.*}.lsmt"
  done
  aenv-lsmt decompress "$SHARED/golden/long.zstd-64k.zfile" -o - | cmp - <(gzip -dc "$SHARED/golden/long.lsmt.gz")
}

@test "an upper with a torn last entry reads, and one without its data is refused" {
  needs_shared golden
  cp "$SHARED"/golden/upper.{data,index} .
  chmod u+w upper.*
  printf torn >>upper.index
  aenv-lsmt merge upper.data upper.index -o sealed.lsmt
  aenv-lsmt cat "$SHARED/golden/upper-committed.lsmt" -o committed.raw
  aenv-lsmt cat sealed.lsmt | cmp - committed.raw
  fails 4 "is not its data file" aenv-lsmt cat sealed.lsmt upper.index
  fails 4 "never sealed" aenv-lsmt cat upper.data
  truncate -s 8K upper.data
  fails 4 "points outside the data" aenv-lsmt cat upper.data upper.index
}

@test "import keeps only the difference from the base, and needs no state directory" {
  make_stack
  aenv-lsmt cat base.lsmt top.lsmt | cmp - new.raw
  succeeds aenv-lsmt map base.lsmt top.lsmt
  assert_equal "$(tr '\t' ' ' <<<"$output")" "0 4096 0 data 4096
4096 4096 1 data 4096
8192 8192 0 data 12288
16384 4096 1 zero -
20480 45056 0 data 24576
524288 4096 1 data 8192"
  succeeds aenv-lsmt info base.lsmt top.lsmt --json
  assert_json '.size_bytes == 1048576 and .data_bytes == 65536 and [.layers[].data_bytes] == [65536, 8192]'
  [[ ! -e $AENV_STATE_DIR ]]
}

@test "merge gives one layer that reads as the stack" {
  make_stack
  succeeds aenv-lsmt merge base.lsmt top.lsmt -o both.lsmt
  aenv-lsmt cat both.lsmt | cmp - new.raw
  aenv-lsmt merge base.lsmt top.lsmt -o - | cmp - both.lsmt
}

@test "a sparse 64 GiB disk goes in and out without its holes being touched" {
  truncate -s 64G big.raw
  echo far | write_at big.raw 60G
  timeout 10 aenv-lsmt import big.raw -o big.lsmt
  timeout 10 aenv-lsmt cat big.lsmt -o copy.raw
  assert_equal "$(stat -c %s copy.raw)" $((64 << 30))
  (($(du -k copy.raw | cut -f1) < 1024))
  assert_equal "$(dd if=copy.raw skip=60G count=3 iflag=skip_bytes,count_bytes status=none)" far
  assert_equal "$(aenv-lsmt cat big.lsmt --offset 60G --length 3)" far
  fails 2 "do not fit in a disk" aenv-lsmt cat big.lsmt --offset 64G --length 1
}

@test "compress and decompress give the layer back in every form" {
  make_stack
  local options
  for options in "" "--algorithm LZ4 --block-size 32K" "--level 19 --tar"; do
    # shellcheck disable=SC2086
    succeeds aenv-lsmt compress base.lsmt $options -o base.z
    (($(stat -c %s base.z) < $(stat -c %s base.lsmt)))
    aenv-lsmt cat base.z top.lsmt | cmp - new.raw
    aenv-lsmt decompress base.z -o - | cmp - base.lsmt
  done
  assert_equal "$(tar -tf base.z)" overlaybd.commit
  tar -xf base.z
  tar --format=ustar -cf plain.tar overlaybd.commit
  aenv-lsmt compress plain.tar -o - | cat >streamed.z
  aenv-lsmt decompress streamed.z -o - | cmp - base.lsmt
  fails 2 "4K, 8K, 16K or 32K" aenv-lsmt compress base.lsmt --block-size 64K -o never
  fails 4 "not an LSMT layer" aenv-lsmt compress old.raw -o never
  [[ ! -e never ]]
}

@test "a failed write leaves the old output, and an input is never overwritten" {
  make_stack
  echo precious >out
  fails 1 "File too large" bash -c 'ulimit -f 8; aenv-lsmt merge base.lsmt top.lsmt -o out'
  assert_equal "$(cat out)" precious
  refute compgen -G '.tmp*'
  ln -s base.lsmt alias
  fails 2 "is an input too" aenv-lsmt cat base.lsmt -o alias
  fails 1 "No space left" aenv-lsmt cat base.lsmt -o /dev/full
  [[ -c /dev/full ]]
}

@test "a reader that leaves early gets no complaint" {
  make_stack
  succeeds bash -c 'aenv-lsmt cat base.lsmt | head -c 2'
  assert_equal "$output" 1
}

@test "info shows what it can of a damaged file" {
  make_stack
  aenv-lsmt compress base.lsmt --tar -o base.tar
  truncate -s 5000 top.lsmt base.tar
  fails 4 "base.tar: is cut short" aenv-lsmt info base.tar top.lsmt --json
  assert_json '.layers[0] | .tar and .zfile.algorithm == "zstd"'
  assert_json '.layers[1] | .virtual_size_bytes == 1048576 and (.fault | contains("no trailer"))'
  fails 4 "no trailer" aenv-lsmt info top.lsmt
  assert_contains "$output" "disk size    1.0 MiB"
}

@test "verify reports every damaged layer, and where the damage lies on the disk" {
  make_stack
  aenv-lsmt compress base.lsmt -o base.z
  succeeds aenv-lsmt verify base.z top.lsmt
  printf damage | write_at base.z 1000
  fails 4 "base.z: compressed block 1 fails its checksum" aenv-lsmt verify base.z top.lsmt --json
  assert_json '.faults | length == 1 and .[0].layer == 0 and .[0].disk == [{offset_bytes: 0, length_bytes: 4096}]'
  assert_json '.faults[0].stored | .offset_bytes <= 1000 and .offset_bytes + .length_bytes > 1000'
  fails 4 "fails its checksum" aenv-lsmt cat base.z -o never
  truncate -s -1 top.lsmt
  fails 4 "(and 1 more)" aenv-lsmt verify base.z top.lsmt
  assert_contains "$output" "Layer 1 (top.lsmt)"
}

@test "map draws a strip for each layer on a terminal, and the same as SVG" {
  needs script xmllint
  make_stack
  mv top.lsmt 'a<b>&.lsmt'
  run env TERM=xterm script -qec "stty cols 40; aenv-lsmt map base.lsmt 'a<b>&.lsmt'" /dev/null
  assert_contains "$output" $'\e[34m██\e[0m\e[33m░░\e[0m'
  succeeds env LC_ALL=C aenv-lsmt map base.lsmt 'a<b>&.lsmt' --draw
  [[ ${lines[1]} =~ ^\ +\.+[+#]+\.+x+\.+[+#]+$ && ${lines[3]} =~ ^\ +#+-+#+-+#+\+?\.+$ ]]
  assert_equal "${lines[2]}" "  0  base.lsmt  64.0 KiB, 8.0 KiB hidden"
  succeeds aenv-lsmt map base.lsmt 'a<b>&.lsmt' --svg map.svg
  assert_equal "$(xmllint --xpath 'string(//*[local-name()="text"][1])' map.svg)" '1 · a<b>&.lsmt'
}

@test "a REF stands for its layers, unless a file has the same name" {
  local id layers
  id=$(aenv-pull "oci:$(busybox_image)" --name box --size 64M)
  mapfile -t layers < <(aenv-lsmt layers box)
  aenv-lsmt cat "${layers[@]}" -o layers.raw
  aenv-lsmt cat "${id::12}" | cmp - layers.raw
  fails 2 "only a snapshot has memory" aenv-lsmt map box --memory
  fails 3 "no image, snapshot or file 'bux'" aenv-lsmt info bux
  fails 3 "./box: No such file" aenv-lsmt info ./box
  fails 2 "'box' is a whole stack" aenv-lsmt ls box /etc
  fails 2 "'box' is a whole stack" aenv-lsmt cat "${layers[0]}" box
  mkdir box
  succeeds aenv-lsmt verify box
  rmdir box
  cp "${layers[0]}" box
  fails 2 "the file ./box, or ${id::12}" aenv-lsmt info box
  rm -f "${layers[-1]}"
  fails 4 "is missing from the store" aenv-lsmt layers "$id"
}
