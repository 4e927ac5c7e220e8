#!/usr/bin/env bats
# shellcheck disable=SC2154
# What tar layers convert to. Every disk also goes through e2fsck.

load ../lib/helpers
load ../lib/images

setup() {
  common_setup
  needs e2fsck jq zstd
}

@test "the real image converts to what umoci unpacks" {
  needs_root_for_umoci
  real=$("$ROOT/tests/images/make-real-image" --if-cached) || skip "run tests/images/make-real-image first"
  succeeds aenv-pull "oci:$real" --name real
  check_disk real
  matches_umoci "$real"
  assert_file usr/bin/python3 content=python3.11
}

@test "random images convert to what umoci unpacks" {
  needs_root_for_umoci
  for seed in $(seq "${FIRST_SEED:-1}" "${LAST_SEED:-6}"); do
    echo "seed $seed"
    random-layers "$seed" 5
    for i in 1 2 3 4 5; do make-tar <"layer-$i.txt" >"$i.tar"; done
    convert {1..5}.tar
    # After a late whiteout, umoci gives directories the present time.
    for i in 1 2 3 4 5; do make-tar <"tidy-$i.txt" >"$i.tar"; done
    make_layout tidy {1..5}.tar
    matches_umoci tidy
  done
}

@test "an image made by buildah converts to what umoci unpacks" {
  needs_root_for_umoci
  needs buildah
  needs_private_network
  unset DOCKER_CONFIG
  buildah=(in_network buildah --root "$PWD/storage" --runroot "$PWD/run" --storage-driver vfs)
  container=$("${buildah[@]}" from scratch)
  mounted=$("${buildah[@]}" mount "$container")
  mkdir -p "$mounted"/{app,gone/deep}
  echo one | tee "$mounted/app/a" >"$mounted/gone/deep/file"
  ln "$mounted/app/a" "$mounted/app/b"
  "${buildah[@]}" commit -q "$container" base
  container=$("${buildah[@]}" from --pull-never base)
  mounted=$("${buildah[@]}" mount "$container")
  rm -r "$mounted/gone" "$mounted/app/a"
  ln -s b "$mounted/app/a"
  "${buildah[@]}" commit -q "$container" oci:layout:latest

  succeeds aenv-pull oci:layout --name image --size 64M
  check_disk image
  assert_paths app app/a app/b
  matches_umoci layout
}

@test "whiteouts act on lower layers only, wherever they stand" {
  layer 1.tar 'd d' 'f d/old' 'd d/sub mode=700' 'f d/sub/old' 'f f text=old' 'f linked' 'f gone'
  entries=('f d/new' 'f d/sub/new' 'f f text=new' 'h link to=linked')
  whiteouts=('f d/.wh..wh..opq' 'f .wh.f' 'f .wh.gone' 'f .wh.link' 'f .wh.never' 'f nowhere/.wh.x' 'f .wh..wh.plnk/1')
  layer after.tar "${entries[@]}" "${whiteouts[@]}"
  layer before.tar "${whiteouts[@]}" "${entries[@]}"
  convert 1.tar before.tar
  mv tree.txt before.txt
  convert 1.tar after.tar
  assert_paths d d/new d/sub d/sub/new f link linked
  assert_text f new
  diff before.txt tree.txt
}

@test "an opaque marker works in the first layer and at the root" {
  layer 1.tar 'f d/.wh..wh..opq' 'f d/kept'
  convert 1.tar
  assert_paths d d/kept
  layer 2.tar 'f new' 'f .wh..wh..opq' 'f .wh.lost+found'
  convert 1.tar 2.tar
  assert_paths new
}

@test "replacing one name of a hard-linked file leaves the others" {
  layer 1.tar 'f b text=old'
  layer 2.tar 'f a text=old' 'h c to=a' 'h a to=a'
  layer 3.tar 'f a text=new'
  convert 1.tar 2.tar 3.tar
  assert_text a new
  assert_text b old
  assert_text c old
  assert_file c links=1
}

@test "xattrs and ACLs survive byte for byte, without privilege" {
  capability=%01%00%00%02%00%20%00%00%00%00%00%00%00%00%00%00%00%00%00%00
  none=%FF%FF%FF%FF
  acl=%02%00%00%00%01%00%06%00$none%02%00%04%00%E8%03%00%00%04%00%04%00$none%10%00%04%00$none%20%00%04%00$none
  become_user
  layer 1.tar "f ping xattr.security.capability=$capability xattr.user.x=y xattr.user.empty=" \
    "f shared xattr.system.posix_acl_access=$acl"
  make_layout layout 1.tar
  succeeds as_user aenv-pull oci:layout --name image --size 64M
  check_disk image
  assert_file ping "xattr.security.capability=$capability" xattr.user.x=y xattr.user.empty=
  assert_contains "$(grep shared tree.txt)" %02%00%04%00%E8%03%00%00
}

@test "an xattr that cannot be stored is an error that names the path" {
  layer 1.tar "f some/file xattr.user.big=$(printf %05000d 0)"
  make_layout layout 1.tar
  fails 4 "some/file: storing the xattr user.big: ext4 has room" aenv-pull oci:layout
}

@test "a path through a symbolic link stays inside the image" {
  layer 1.tar 'f usr/lib/c' 'l lib to=usr/lib' 'l up to=../../..' 'l usr/absolute to=/etc/new' 'l loop to=loop'
  layer 2.tar 'f lib/x' 'f up/y' 'f usr/absolute/z' 'f /usr/../w'
  convert 1.tar 2.tar
  assert_paths etc etc/new etc/new/z lib loop up usr usr/absolute usr/lib usr/lib/c usr/lib/x w y

  layer 2.tar 'f loop/x'
  make_layout layout 1.tar 2.tar
  fails 4 "loop/x: too many levels of symbolic links" aenv-pull oci:layout
}

@test "a directory replaces a link to one, with a warning" {
  layer 1.tar 'f usr/lib/c' 'l lib to=usr/lib'
  layer 2.tar 'd lib' 'f lib/x'
  make_layout layout 1.tar 2.tar
  run --separate-stderr -0 aenv-pull oci:layout --name image --size 64M
  assert_contains "$stderr" "replaces the link /lib -> usr/lib with a directory"
  check_disk image
  assert_paths lib lib/x usr usr/lib usr/lib/c
}

@test "owners keep all 32 bits, and a larger one is an error" {
  layer 1.tar 'f a uid=65536 gid=65537' 'f b uid=1000240000 gid=4294967294'
  touch c
  tar --format=gnu --owner=:1000240000 --group=:3000000000 -cf 2.tar c
  convert 1.tar 2.tar
  assert_file a owner=65536:65537
  assert_file b owner=1000240000:4294967294
  assert_file c owner=1000240000:3000000000

  layer 1.tar 'f big uid=4294967296'
  make_layout layout 1.tar
  fails 4 "big: the uid 4294967296 does not fit" aenv-pull oci:layout
}

@test "times before 1970 and after 2038 survive" {
  layer 1.tar 'f old mtime=-86400' 'f far mtime=5000000000 nsec=7'
  convert 1.tar
  assert_file old mtime=-86400.0
  assert_file far mtime=5000000000.7
}

@test "names keep their bytes" {
  mkdir files
  # A decomposed letter, its composed form, the Kelvin sign, and Latin-1.
  (cd files && touch $'e\xcc\x81' $'\xc3\xa9' $'\xe2\x84\xaa' $'\xe9' $'new\nline')
  ln -s $'e\xcc\x81' files/link
  for format in pax gnu; do
    tar --format=$format -C files -cf 1.tar .
    convert 1.tar
    assert_paths e%CC%81 link new%0Aline %C3%A9 %E2%84%AA %E9
    assert_file link content=e%CC%81
  done
}

@test "holes in sparse files take no space" {
  truncate -s 256M sparse
  for megabyte in 1 20 40 60 80 100 128; do
    printf x | dd of=sparse bs=1 seek=$((megabyte * 1048576 + 5)) conv=notrunc status=none
  done
  content=$(openssl sha256 -r sparse | cut -c1-64)
  for format in gnu pax; do
    tar --format=$format -S -cf 1.tar sparse
    convert 1.tar
    assert_paths sparse
    assert_file sparse size=268435456 "content=$content"
    (($(stat -c %s "$(aenv-lsmt layers image)") < 200000))
  done
}

@test "a file of several extents, mostly zeros, is stored without them and can be removed" {
  printf 'f big size=5000 zeros=%d\n' $((130 << 20)) | make-tar | zstd -q -1 >1.tar.zst
  DISK_SIZE=256M convert 1.tar.zst
  assert_file big size=$(((130 << 20) + 5000))
  (($(stat -c %s "$(aenv-lsmt layers image)") < 400000))
  layer 2.tar 'f .wh.big'
  DISK_SIZE=256M convert 1.tar.zst 2.tar
  assert_paths
}

@test "short runs of zeros do not swell the index" {
  { printf x && head -c 8191 /dev/zero; } >striped
  for _ in {1..10}; do cat striped striped >twice && mv twice striped; done
  tar -cf 1.tar striped
  convert 1.tar
  assert_file striped "content=$(sha256sum <striped | cut -c1-64)"
  succeeds aenv-lsmt map image
  ((${#lines[@]} < 50))
}

@test "disks of awkward sizes are sound" {
  layer 1.tar 'f file'
  for size in 16M 16385K 129M 2049M; do DISK_SIZE=$size convert 1.tar; done
}

@test "gzip and zstd are decoded to the end of the blob" {
  layer whole.tar 'f first text=1' 'f second text=2'
  head -c 1024 whole.tar >front
  tail -c +1025 whole.tar >back
  { gzip <front && gzip <back; } >1.tar.gz
  { zstd -q <front && printf '\x50\x2a\x4d\x18\x02\0\0\0hi' && zstd -q <back; } >1.tar.zst
  for file in 1.tar.gz 1.tar.zst; do
    AENV_STATE_DIR=$(other_state $file) convert $file
    assert_paths first second
  done
}

@test "empty layers, no layers, and an archive with no padding at its end all work" {
  : >nothing.tar
  head -c 1024 /dev/zero | gzip >empty.tar.gz
  layer whole.tar 'f file text=abc'
  head -c 515 whole.tar >unpadded.tar
  convert nothing.tar empty.tar.gz unpadded.tar
  assert_text file abc
  convert
  assert_paths
}

@test "a layer that is listed twice is applied twice" {
  layer a.tar 'f f text=a'
  layer b.tar 'f f text=b'
  convert a.tar b.tar a.tar
  assert_text f a
  assert_equal "$(layer_count)" 3
  convert b.tar a.tar
  assert_text f a
  assert_equal "$(layer_count)" 5
}

@test "a layer holds nothing that was overwritten or removed" {
  layer 1.tar 'f f text=FORGET-THIS size=100000' 'f f text=final' 'f d/x text=FORGET-THIS' 'f d' 'f later text=HIDE-THIS'
  layer 2.tar 'f .wh.later'
  convert 1.tar 2.tar
  assert_text f final
  refute grep -rq FORGET-THIS "$AENV_STATE_DIR/layers"
  refute grep -q HIDE-THIS disk.raw
}

@test "space that a layer frees is used again" {
  layer 1.tar 'f a size=8000000'
  layer 2.tar 'f .wh.a' 'f b size=8000000'
  layer 3.tar 'f b size=8000001'
  DISK_SIZE=16M convert 1.tar 2.tar 3.tar
  assert_file b size=8000001
}

@test "a directory can hold 100,000 entries, and lose some later" {
  { seq -f 'f crowd/file-with-a-rather-long-name-%g' 30000 && seq -f 'd crowd/%g' 70000; } | make-tar >1.tar
  layer 2.tar 'f crowd/.wh.7' 'f crowd/new'
  DISK_SIZE=2G convert 1.tar 2.tar
  assert_equal "$(grep -c '^./crowd/' tree.txt)" 100000
  assert_contains "$(debugfs -R 'htree crowd' disk.raw 2>/dev/null | head -n 8)" "Indirect levels: 1"
}

@test "the disk has a journal, costs little when empty, and leaves a guest nothing to initialize" {
  make_layout layout
  succeeds aenv-pull oci:layout --name image
  check_disk image
  assert_equal "$(stat -c %s disk.raw)" $((64 << 30))
  (($(stat -c %s "$(aenv-lsmt layers image)") < 1000000))
  dumpe2fs disk.raw >groups.txt 2>&1
  grep -q 'features: *has_journal' groups.txt
  assert_equal "$(grep -c '^Group .*ITABLE_ZEROED' groups.txt)" 512
}

@test "conversion gives the same bytes everywhere" {
  random-layers 1 2
  make-tar <layer-1.txt >1.tar
  make-tar <layer-2.txt >2.tar
  gzip -k 1.tar
  zstd -q 2.tar
  make_layout base 1.tar
  make_layout plain 1.tar 2.tar
  make_layout packed 1.tar.gz 2.tar.zst
  aenv-pull oci:base
  id=$(aenv-pull oci:plain)
  succeeds env TZ=Asia/Tokyo E2FSPROGS_FAKE_TIME=5 MALLOC_PERTURB_=77 aenv-pull oci:packed --state-dir "$(other_state 2)"
  assert_equal "$output" "$id"

  # If this changes on purpose, raise kConverterVersion.
  # The archive holds "abc" as "file". It is given whole, since each version of tar writes other bytes.
  base64 -d <<<KLUv/WAAJyUCAOICChGQTQeEmCvy/xPouWnMbWJPAYOETm93B774DZtsRSc9+xA9s3TV2AoMILAP+IVXEo0ChksJ/UwpQ2XK2yrAeIpv | zstd -qd >fixed.tar
  make_layout fixed fixed.tar
  assert_equal "$(basename "$(aenv-lsmt layers "$(aenv-pull oci:fixed)")")" 1b8d447d4a1c5d7583485b49a4f953396e2357f3a0dc165a4100746676cab874
}

@test "entries that make no sense are refused, by name" {
  long=$(printf %0256d 0)
  while IFS='|' read -r message first second; do
    layer 1.tar "$first" "$second"
    make_layout layout 1.tar
    fails 4 "$message" aenv-pull oci:layout --name image --size 64M
  done <<END
../x: the path leaves the image|f ../x
a/../../x: the path leaves the image|f a/../../x
x: hard link to ../../etc/passwd: the path leaves the image|h x to=../../etc/passwd
x: hard link to missing: there is no such file|h x to=missing
x: hard link to d: it is a directory|d d|h x to=d
f/x: f is not a directory|f f|f f/x
the root of the image must be a directory|l . to=/
d/.wh...: the whiteout names no file|f d/.wh...
a name is longer than 255 bytes|f $long
the path is longer than 4096 bytes|f $(printf 'a/%.0s' {1..2100})x
x: the link's target is longer than 4095 bytes|l x to=$(printf %04096d 0)
x: the device number 4096:0 is beyond Linux|c x major=4096
\\x1b[2J/../..: the path leaves the image|f %1B[2J/../..
END
  assert_nothing_published
  assert_equal "$(layer_count)" 0
}

@test "a cut or malformed layer is refused, even if its digests are right" {
  layer whole.tar 'f first size=3000' 'f usr/bin/env size=100000'
  head -c 50000 whole.tar >in-content.tar
  head -c $((512 + 2990)) whole.tar >near-the-end.tar
  head -c $((512 + 3072 + 300)) whole.tar >in-header.tar
  gzip <whole.tar | head -c 60000 >cut.tar.gz
  zstd -q <whole.tar | head -c 60000 >cut.tar.zst
  { gzip <whole.tar | head -c -8 && printf 12345678; } >checksum.tar.gz
  { head -c 3584 whole.tar && printf x && tail -c +3586 whole.tar; } >header.tar
  seq 1000 >text.tar
  { cat whole.tar && head -c 70M /dev/zero; } | zstd -q >trailing.tar.zst
  while read -r file message; do
    make_layout layout "$file"
    fails 4 "layer $(digest_of <"$file"): $message" aenv-pull oci:layout --name image --size 64M
  done <<'END'
in-content.tar usr/bin/env: the archive ends inside this entry
near-the-end.tar first: the archive ends inside this entry
in-header.tar the archive ends inside a header
cut.tar.gz the compressed data is cut short
cut.tar.zst the compressed data is cut short
checksum.tar.gz the gzip data fails its checksum
header.tar the archive is malformed in a header
text.tar not a tar archive
trailing.tar.zst over 64.0 MiB follows the end of the archive
END
  assert_nothing_published
}

@test "a layer cannot expand without bound" {
  yes 'f same zeros=8000000' | head -n 10 | make-tar | zstd -q -1 >1.tar.zst
  make_layout layout 1.tar.zst
  fails 4 "the layer expands to over 64" aenv-pull oci:layout --size 16M
  head -c 100M /dev/zero | zstd -q -1 >archive.zst
  fails 4 "the archive expands over 1000 times" aenv-pull oci-archive:archive.zst
}

@test "an image too large for its disk says so" {
  layer 1.tar 'f big size=14000000'
  seq -f 'p %g' 2000 | make-tar >2.tar
  make_layout blocks 1.tar
  make_layout inodes 2.tar
  fails 1 "big: the image is too large for its disk, which is out of blocks; pass a larger --size" \
    aenv-pull oci:blocks --size 16M
  fails 1 "out of inodes; pass a larger --size" aenv-pull oci:inodes --size 16M
  assert_nothing_published
}
