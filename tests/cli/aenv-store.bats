#!/usr/bin/env bats
load ../lib/helpers
load ../lib/registry

# Two images that share the busybox layers, "a" and "b", each with 1 MiB of its own.
make_images() {
  command -v umoci >/dev/null || return 0
  local name
  cp -R "$(busybox_image)" oci
  for name in a b; do
    head -c 1M /dev/urandom >"$name"
    tar -cf $name.tar $name
    umoci raw add-layer --image oci:latest --tag $name $name.tar
    aenv-pull oci:oci:$name --name $name --size 64M >$name.id
  done
}

setup_file() { seed_state make_images; }

setup() {
  common_setup
  needs umoci
  LAYOUT=$BATS_FILE_TMPDIR/work/oci
  A=$(<"$LAYOUT/../a.id") B=$(<"$LAYOUT/../b.id")
}

layer_count() {
  find "$AENV_STATE_DIR/layers" -type f | wc -l
}

# forget NAME WHEN: leaves the image without its name, and last used then.
forget() {
  touch -d "$2" "$AENV_STATE_DIR/images/$(<"$AENV_STATE_DIR/names/$1").json"
  rm "$AENV_STATE_DIR/names/$1"
}

# damage FILE
damage() {
  chmod u+w "$1"
  printf damage | dd of="$1" bs=1 seek=100 conv=notrunc status=none
}

@test "an empty state directory lists nothing, collects nothing and is sound" {
  AENV_STATE_DIR=$(other_state empty)
  assert_equal "$(aenv-store ls --json)" "[]"
  prints_nothing aenv-store ls -q
  succeeds aenv-store gc
  succeeds aenv-store fsck
  assert_empty "$output"
  fails 3 "no image or snapshot 'a'" aenv-store inspect a
}

@test "ls and inspect find an image by name, ID or the start of one" {
  assert_equal "$(aenv-store ls -q | xargs)" "$A $B"
  succeeds aenv-store ls --json
  assert_json 'map([.kind, .names]) == [["image", ["a"]], ["image", ["b"]]]'
  local ref
  for ref in b "$B" "${B::8}" "sha256:$B"; do assert_equal "$(aenv-store inspect "$ref" | jq -r .id)" "$B"; done
  aenv-store tag a "${B::8}"
  fails 2 "is ambiguous" aenv-store inspect "${B::8}"
}

@test "a short name that is gone does not mean what has an ID that begins so" {
  local word=${B::3}
  aenv-store tag a "$word"
  succeeds aenv-store rm "$word"
  fails 3 "no image or snapshot '$word'" aenv-store rm "$word"
  fails 3 "no image or snapshot '$word'" aenv-store tag "$word" a
  succeeds aenv-store rm -f "$word" "sha256:$word"
  assert_equal "$(aenv-store ls -q | xargs)" "$A $B"
  succeeds aenv-store rm "${B::8}"
  assert_equal "$(aenv-store ls -q)" "$A"
}

@test "tag adds and moves names, and checks them all first" {
  succeeds aenv-store tag a stable team/app:1.0
  succeeds aenv-store tag b stable
  fails 2 "cannot be a name" aenv-store tag a stable 'two words'
  succeeds aenv-store ls --json
  assert_json 'map(.names) == [["a", "team/app:1.0"], ["b", "stable"]]'
}

@test "rm takes a name, then the image, then only the layers that nothing else needs" {
  aenv-store tag a other
  succeeds aenv-store rm other
  fails 3 "no image or snapshot 'typo'" aenv-store rm a typo
  succeeds aenv-store rm a --dry-run
  assert_equal "$output $(layer_count)" $'name a\nimage '"$A 4"
  succeeds aenv-store rm -f a typo
  assert_equal "$(aenv-store ls -q) $(layer_count)" "$B 3"
  succeeds aenv-lsmt verify b
}

@test "a state directory can be moved, and one from a newer aenv is left untouched" {
  local moved
  moved=$(other_state moved)
  mv "$AENV_STATE_DIR" "$moved"
  rmdir "$moved"/{vms,tmp}
  succeeds aenv-store fsck --state-dir "$moved"
  succeeds aenv-lsmt verify a --state-dir "$moved"
  echo 99 >"$moved/format"
  fails 1 "has format 99" aenv-store gc --older-than 0 --state-dir "$moved"
  rm -r "$moved"
}

@test "df separates shared from exclusive bytes, and its total is what du finds" {
  succeeds aenv-store df --json
  assert_json '.items | length == 2 and all(.exclusive_bytes / 1048576 | floor == 1)'
  assert_json '.items[0].shared_bytes == .shared_layer_bytes and .shared_layer_bytes > 1000000'
  local before exclusive
  before=$(du -sB1 "$AENV_STATE_DIR" | cut -f1)
  assert_json "$before - .total_bytes | . >= 0 and . <= 65536"
  exclusive=$(jq '.items[] | select(.names == ["a"]).exclusive_bytes' <<<"$output")
  aenv-store rm a
  (((before - $(du -sB1 "$AENV_STATE_DIR" | cut -f1) - exclusive) / 16384 == 0))
  assert_contains "$(aenv-store df | tr -s ' ')" "shared layers 0 B"
}

@test "gc spares what is named or was used in the last hour" {
  touch -d '30 days ago' "$AENV_STATE_DIR"/images/*
  forget a '50 minutes ago'
  succeeds aenv-store gc -v
  assert_empty "$output"
  touch -d '2 hours ago' "$AENV_STATE_DIR/images/$A.json"
  prints_nothing aenv-store gc --older-than 1d -v
  succeeds aenv-store gc --dry-run
  assert_equal "${lines[0]} ${#lines[@]} $(layer_count)" "image $A 2 4"
  succeeds aenv-store gc --json
  assert_json '(.removed | map(.kind)) == ["image", "layer"] and .freed_bytes > 1048576'
  assert_equal "$(aenv-store ls -q) $(layer_count)" "$B 3"
  succeeds aenv-store fsck --json
  assert_json '.debris == []'
}

@test "using an image saves it from gc" {
  forget a '2 hours ago'
  aenv-lsmt info "$A" >/dev/null
  prints_nothing aenv-store gc -v
}

@test "gc --max-size removes the least recently used until it fits, and says when it cannot" {
  forget a '2 hours ago'
  forget b '3 hours ago'
  local total
  total=$(aenv-store df --json | jq .total_bytes)
  prints_nothing aenv-store gc -v --max-size "$total"
  succeeds aenv-store gc --max-size $((total - 1))
  assert_equal "$(aenv-store ls -q)" "$A"
  aenv-store tag "$A" kept
  run -0 --separate-stderr aenv-store gc --max-size 1K --older-than 0
  assert_contains "$stderr" "is still over --max-size"
  assert_equal "$(aenv-store ls -q)" "$A"
}

@test "gc beside pulls never takes what they are using" {
  local round id
  aenv-store rm a b
  background bash -c 'until [[ -e stop ]]; do aenv-store gc --older-than 0 || touch failed; done'
  for round in {1..12}; do
    id=$(aenv-pull "oci:$LAYOUT:a" --name "round$round" --size 64M)
    assert_equal "$id" "$A"
    succeeds aenv-store fsck
    rm "$AENV_STATE_DIR/names/round$round"
  done
  touch stop
  wait_for 10 process_gone $!
  [[ ! -e failed ]]
}

@test "gc leaves a running VM and its snapshots' layers whole" {
  needs_kernel
  needs aenv-vm
  local vm
  vm=$(aenv-vm start a --memory 128M)
  aenv-vm exec "$vm" -- sh -c 'echo mine >/file'
  aenv-snap create "$vm" >/dev/null
  aenv-store rm a b
  succeeds aenv-store gc --older-than 0
  succeeds aenv-store fsck
  aenv-vm pause "$vm"
  succeeds aenv-store gc --older-than 0
  assert_equal "$(aenv-store df --json | jq -r '.items[] | select(.kind == "vm").id')" "$vm"
  aenv-vm resume "$vm"
  assert_equal "$(aenv-vm exec "$vm" -- cat /file /etc/group | head -n 2 | xargs)" "mine root:x:0:"
  aenv-vm rm "$vm"
  aenv-store gc --older-than 0
  prints_nothing aenv-store ls -q
  assert_equal "$(layer_count)" 0
}

@test "gc works on a full disk" {
  mkdir small
  mount -t tmpfs -o size=16M none small || skip "this user cannot mount"
  forget a '2 hours ago'
  cp -a "$AENV_STATE_DIR" small/state
  exits 1 'No space left' cp /dev/zero small/filler
  succeeds aenv-store gc -v --state-dir small/state
  umount small
  assert_equal "${lines[0]}" "image $A"
}

@test "fsck names what a damaged layer affects, and after --repair a pull mends it" {
  local shared
  shared=$(aenv-lsmt layers a | head -n 1)
  damage "$shared"
  succeeds aenv-store fsck --quick
  fails 4 "1 problem in" aenv-store fsck
  assert_equal "$(sort <<<"$output")" "$(sort <<<"layer sha256:${shared##*/} does not match its digest
  affects image ${A::12} (a)
  affects image ${B::12} (b)")"
  [[ -e $shared ]]
  fails 4 "pull or make again" aenv-store fsck --repair
  [[ ! -e $shared && -e $AENV_STATE_DIR/damaged/${shared##*/} ]]
  fails 4 "1 problem" aenv-store fsck --quick
  assert_contains "$output" "is missing"
  assert_equal "$(aenv-pull "oci:$LAYOUT:a" --size 64M)" "$A"
  succeeds aenv-store fsck
}

@test "a damaged record or name loses no layer to gc, before or after --repair" {
  sed -i 's/"sh"/"zsh"/' "$AENV_STATE_DIR/images/$A.json"
  echo garbage >"$AENV_STATE_DIR/names/b"
  fails 4 "aenv-store fsck --repair" aenv-store gc --older-than 0
  fails 4 "2 problems" aenv-store fsck --json
  assert_json '.problems | map(.message) | (.[0] | contains("name \u0027b\u0027")) and (.[1] | contains("does not match its ID"))'
  fails 4 "1 problem" aenv-store fsck --repair
  aenv-store tag "$B" b
  succeeds aenv-store gc --older-than 0
  assert_equal "$(layer_count)" 4
  fails 4 "1 problem" aenv-store fsck
  assert_contains "$output" "the name 'a' means ${A::12}, which is missing"
  succeeds aenv-store rm a
  succeeds aenv-store fsck
}

@test "fsck goes on past files that give I/O errors, and gc takes no layer while there is one" {
  local file count records=("images/$A.json" vms/0123456789abcdef/vm.json "cache/derived/$B/boot.json")
  count=$(layer_count)
  # The start of a process's memory is never mapped.
  for file in "${records[@]}" cache/pulled/hint; do
    mkdir -p "$AENV_STATE_DIR/${file%/*}"
    ln -sf /proc/self/mem "$AENV_STATE_DIR/$file"
  done
  damage "$(aenv-lsmt layers b | tail -n 1)"
  fails 4 "4 problems" aenv-store fsck --json
  assert_json '.debris | map(split("/")[-1]) == ["hint"]'
  for file in "${records[@]}"; do
    assert_json "any(.problems[]; (.path | endswith(\"$file\")) and (.message | contains(\"Input/output error\")))"
  done
  rm -r "$AENV_STATE_DIR/vms/0123456789abcdef"
  fails 4 "2 problems" aenv-store fsck --repair
  assert_contains "$output" "left in place"
  run -0 --separate-stderr aenv-store gc --older-than 0
  assert_contains "$stderr" "images/$A.json is damaged"
  assert_equal "$(layer_count)" $((count - 1))
  succeeds aenv-store rm a
  assert_equal "$(aenv-pull "oci:$LAYOUT:a" --size 64M) $(aenv-pull "oci:$LAYOUT:b" --size 64M)" "$A $B"
  succeeds aenv-store fsck
}

@test "debris is no damage, and --repair clears it" {
  mkdir -p "$AENV_STATE_DIR"/{tmp/dead,"cache/derived/${A//?/0}"}
  touch "$AENV_STATE_DIR/names/.tmp-being-written"
  succeeds aenv-store fsck --json
  assert_json '.debris | length == 1'
  succeeds aenv-store fsck --repair
  [[ ! -e $AENV_STATE_DIR/tmp/dead && ! -e $AENV_STATE_DIR/cache/derived/${A//?/0} ]]
  [[ -e $AENV_STATE_DIR/names/.tmp-being-written ]]
}

@test "fsck finds a damaged kernel" {
  needs_kernel
  local id kernel=$BUILD/libexec/aenv/kernel
  id=$("$BUILD/libexec/aenv/aenv-kernel-import" "$kernel")
  succeeds aenv-store fsck
  damage "$AENV_STATE_DIR/kernels/$id/vmlinux"
  fails 4 "1 problem" aenv-store fsck
  assert_contains "$output" "import it again"
}

@test "a remote image is sound without its bytes, and its cached blocks count, shrink and go with it" {
  needs docker-registry
  needs_private_network
  start_registry
  in_network aenv-push a "docker://$REGISTRY/a:1" --plain-http >/dev/null
  aenv-store rm a b
  in_network aenv-pull "$REGISTRY/a:1" --plain-http --name a >/dev/null
  succeeds aenv-store fsck
  succeeds in_network aenv-lsmt blame a --path /a
  succeeds aenv-store df --json
  assert_json '.items[0].exclusive_bytes < 1048576'

  in_network aenv-lsmt get a --path /a | cmp - "$LAYOUT/../a"
  succeeds aenv-store df --json
  assert_json '.items[0].exclusive_bytes > 1048576 and .cache_bytes < 1048576'
  succeeds in_network aenv-store gc --max-size 512K
  (($(du -sk "$AENV_STATE_DIR" | cut -f1) < 600))
  succeeds in_network aenv-lsmt verify a
  aenv-store rm a
  prints_nothing find "$AENV_STATE_DIR"/{layers,cache/blocks} -type f ! -name '.*'
}
