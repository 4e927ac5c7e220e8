#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2153,SC2154
# Sources on the local host, and what holds for every source.

load ../lib/helpers
load ../lib/images

setup() {
  common_setup
  needs e2fsck jq zstd
  layer 1.tar 'f one size=300000'
  layer 2.tar 'f two text=2'
  gzip -k 1.tar
}

# make_index LAYOUT PLATFORM...: for each, an image with a file named after it, such as "linux-arm-v7".
make_index() {
  local platform entries=''
  for platform in "${@:2}"; do
    IFS=/ read -r os architecture variant <<<"$platform"
    layer p.tar "f ${platform//\//-}"
    CONFIG_EDIT=".os = \"$os\" | .architecture = \"$architecture\"" make_layout "$1" p.tar
    entries+=$(printf ',%s,"platform":{"os":"%s","architecture":"%s","variant":"%s"}}' \
      "${MANIFEST%\}}" "$os" "$architecture" "$variant")
  done
  set_index "$1" "$(echo '{"schemaVersion":2,"manifests":['"${entries#,}"']}' |
    add_blob "$1" application/vnd.oci.image.index.v1+json)"
}

@test "prints the ID alone, and records the name, the steps and the defaults for commands" {
  CONFIG_EDIT='.config = {Env: ["A=b c"], User: "1:2", WorkingDir: "/w", Entrypoint: ["e"], Cmd: null} |
    .history = [{created_by: "ADD one"}, {created_by: "ENV", empty_layer: true}, {created_by: "ADD two"}]' \
    make_layout layout 1.tar.gz 2.tar
  succeeds aenv-pull "oci:$PWD/layout" --name app
  [[ $output =~ ^[0-9a-f]{64}$ ]]
  id=$output
  succeeds aenv-store inspect app
  assert_json '.id == $id and [.disk[].created_by] == ["ADD one", "ADD two"] and .source == "oci:layout"' --arg id "$id"
  assert_json '.defaults == {env: ["A=b c"], user: "1:2", working_dir: "/w", entrypoint: ["e"], cmd: []}'
}

@test "every form of one image gives the same ID" {
  make_layout layout 1.tar.gz 2.tar
  id=$(aenv-pull oci:layout)
  tar -C layout -cf oci.tar .
  gzip -k oci.tar
  mv layout 'odd: name'
  for source in 'oci:odd: name' 'oci:odd: name:latest' oci-archive:oci.tar{,:latest,.gz} oci-archive:-; do
    rm -rf "$AENV_STATE_DIR"
    succeeds aenv-pull "$source" < <(cat oci.tar)
    assert_equal "$output" "$id"
  done
}

@test "reads what docker save writes, with a layer that is listed twice" {
  needs skopeo
  make_layout layout 1.tar.gz 2.tar 1.tar.gz
  skopeo --insecure-policy copy -q oci:layout docker-archive:saved.tar:example.org/app:v1
  layers=$(aenv-lsmt layers "$(aenv-pull oci:layout)" | xargs -d '\n' basename -a)
  for source in docker-archive:saved.tar{,:example.org/app:v1,:app:v1}; do
    rm -rf "$AENV_STATE_DIR"
    succeeds aenv-pull "$source"
    assert_equal "$(aenv-lsmt layers "$output" | xargs -d '\n' basename -a)" "$layers"
  done
  fails 3 "there is no tag 'v2'; it has: example.org/app:v1" aenv-pull docker-archive:saved.tar:v2
}

@test "a docker archive may hold compressed layers and links, but nothing outside itself" {
  mkdir -p saved/link
  cp 1.tar.gz saved
  ln -s ../1.tar.gz saved/link/layer.tar
  echo '{"rootfs":{"diff_ids":["'"$(digest_of <1.tar)"'"]}}' >saved/config.json
  echo '[{"Config":"config.json","Layers":["link/layer.tar"]}]' >saved/manifest.json
  tar -C saved -cf saved.tar .
  succeeds aenv-pull docker-archive:saved.tar --size 64M
  check_disk "$output"
  assert_paths one

  echo '[{"Config":"config.json","Layers":["../1.tar"]}]' >saved/manifest.json
  fails 4 "../1.tar is missing" aenv-pull docker-archive:saved
}

@test "a layout with several images needs a tag" {
  make_layout layout 1.tar
  jq '.manifests = [.manifests[0] | .annotations[] = ("v1", "v2")]' layout/index.json >index.json
  jq '.manifests += [.manifests[0] | .annotations[] = "v2"]' index.json >layout/index.json
  fails 2 "several images; add :TAG with one of: v1, v2" aenv-pull oci:layout
  fails 3 "there is no tag 'v3'" aenv-pull oci:layout:v3
  succeeds aenv-pull oci:layout:v2
}

@test "an index gives the platform asked for, and never an attestation" {
  make_index layout unknown/unknown linux/amd64/v3 linux/amd64 linux/arm/v6 linux/arm/v7 linux/arm64/v8
  for choice in linux/amd64:linux-amd64 Linux/ARM/v7:linux-arm-v7 aarch64:linux-arm64-v8; do
    succeeds aenv-pull oci:layout --size 64M --platform "${choice%:*}"
    check_disk "$output"
    assert_paths "${choice#*:}"
  done
  fails 3 "no image for linux/s390x, only for linux/amd64/v3, linux/amd64, linux/arm/v6" \
    aenv-pull oci:layout --platform linux/s390x
}

@test "an image for another platform is a warning, or an error if one was asked for" {
  CONFIG_EDIT='.architecture = "s390x"' make_layout layout 2.tar
  run --separate-stderr -0 aenv-pull oci:layout
  assert_contains "$stderr" "the image is for linux/s390x"
  fails 3 "the image is for linux/s390x, not linux/amd64" aenv-pull oci:layout --platform linux/amd64
}

@test "images share the layers that they have in common, unless their disks differ" {
  make_layout base 1.tar.gz
  make_layout app 1.tar.gz 2.tar
  aenv-pull oci:base
  cp "$(blob_file app 1.tar.gz)" kept
  rm "$(blob_file app 1.tar.gz)"
  succeeds aenv-pull oci:app
  assert_equal "$(layer_count)" 2
  cp kept "$(blob_file app 1.tar.gz)"
  succeeds aenv-pull oci:app --size 1G
  assert_equal "$(layer_count)" 4
}

@test "a pull brings back what was removed, whatever the cache says" {
  make_layout layout 1.tar.gz 2.tar
  id=$(aenv-pull oci:layout --size 64M)
  rm -f "$(aenv-lsmt layers "$id" | head -n 1)"
  assert_equal "$(aenv-pull oci:layout --size 64M)" "$id"
  check_disk "$id"
  aenv-store rm "$id"
  assert_equal "$(aenv-pull oci:layout --size 64M)" "$id"
  for hint in "$AENV_STATE_DIR"/cache/{converted,pulled}/*; do head -c 80 /dev/zero >"$hint"; done
  assert_equal "$(aenv-pull oci:layout --size 64M)" "$id"
}

@test "pulls of one image can run at once" {
  make_layout layout 1.tar.gz 2.tar
  seq 6 | xargs -P 6 -I{} aenv-pull oci:layout --size 64M --name app >ids
  assert_equal "$(sort -u ids | wc -l) $(wc -l <ids) $(layer_count)" "1 6 2"
  check_disk app
}

@test "a killed pull publishes nothing, and the next one clears up" {
  mkfifo pipe
  exec 7<>pipe
  aenv-pull oci-archive:pipe --name app 3>&- 7>&- &
  wait_for 10 compgen -G "$AENV_STATE_DIR/tmp/*/lease"
  kill -KILL $!
  wait $! || true
  exec 7>&-
  fails 3 app aenv-store inspect app
  make_layout layout 2.tar
  succeeds aenv-pull oci:layout
  prints_nothing ls "$AENV_STATE_DIR/tmp"
}

@test "a wrong digest is refused" {
  make_layout layout 1.tar.gz
  blob=$(blob_file layout 1.tar.gz)
  printf XXXX | dd of="$blob" bs=1 seek=1000 conv=notrunc status=none
  fails 4 "layer $(digest_of <1.tar.gz): the blob has the digest $(digest_of <"$blob"), not" aenv-pull oci:layout
  truncate -s 1000 "$blob"
  fails 4 "the blob has 1000 bytes" aenv-pull oci:layout
  rm "$blob"
  fails 4 "is missing" aenv-pull oci:layout

  CONFIG_EDIT=".rootfs.diff_ids = [\"$(digest_of <2.tar)\"]" make_layout layout 1.tar.gz
  fails 4 "the uncompressed layer has the digest $(digest_of <1.tar), not" aenv-pull oci:layout
  sed -i s/amd64/arm64/ layout/blobs/sha256/*
  fails 4 "the image's configuration: the blob has the digest" aenv-pull oci:layout
  sed -i s/schemaVersion/schemaVERSION/ layout/blobs/sha256/*
  fails 4 "the manifest has the digest" aenv-pull oci:layout
  assert_nothing_published
  assert_equal "$(layer_count)" 0
}

@test "a manifest that describes no usable image is refused" {
  while IFS='#' read -r message manifest config; do
    MANIFEST_EDIT=$manifest CONFIG_EDIT=$config make_layout layout 2.tar
    fails 4 "$message" aenv-pull oci:layout
  done <<'END'
the manifest lists 1 layers, but the configuration 0##.rootfs.diff_ids = []
the image has 201 layers, and the limit is 200#.layers = [.layers[range(201) * 0]]
an artifact of the type application/vnd.cncf.helm#.config.mediaType = "application/vnd.cncf.helm.config.v1+json"
it is encrypted#.layers[0].mediaType += "+gzip+encrypted"
application/vnd.in-toto+json, and is no part of a filesystem#.layers[0].mediaType = "application/vnd.in-toto+json"
-1 is not a size#.layers[0].size = -1
are over the limit#.config.size = 1000000000
over the limit of 4194304 bytes#.annotations.padding = "x" * 5000000
schema 1 is obsolete#{schemaVersion: 1, fsLayers: []}
either manifests or a config#.manifests = []
sha256:../../index.json#.layers[0].digest = "sha256:../../index.json"
the image's configuration: type must be##.config.Env = 5
END
  assert_nothing_published
}

@test "what is no image is refused" {
  fails 3 "missing: No such file" aenv-pull oci:missing:latest
  fails 4 "neither an OCI layout's index.json" aenv-pull oci:.
  fails 4 "neither an OCI layout's index.json" aenv-pull docker-archive:1.tar
  seq 1000 >text
  fails 4 "not a tar archive" aenv-pull oci-archive:text
  make_layout layout 1.tar
  fails 2 "write oci: in place of dir:" aenv-pull dir:layout
  tar -C layout -cf - index.json blobs | head -c 100000 >cut.tar
  fails 4 "the archive ends inside blobs/" aenv-pull oci-archive:cut.tar
}

@test "bad options are refused before any work" {
  make_layout layout 2.tar
  fails 2 "--size: a disk has from 16" aenv-pull oci:layout --size 1M
  fails 2 --size aenv-pull oci:layout --size huge
  fails 2 --platform aenv-pull oci:layout --platform linux/
  fails 2 "a b" aenv-pull oci:layout --name 'a b'
  fails 2 "a path must follow" aenv-pull oci:
  assert_nothing_published
}

@test "a full host disk is a clear error that leaves nothing" {
  mkdir small
  in_small_disk() {
    # shellcheck disable=SC2016
    unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=2M none small || exit 99
      "$@"; status=$?; find small/tmp small/layers small/images -mindepth 1; exit $status' - "$@"
  }
  in_small_disk true 2>/dev/null || skip "this user cannot mount a tmpfs"
  layer big.tar 'f big size=3000000'
  make_layout layout big.tar
  fails 75 "is kept in reserve; free some space" in_small_disk aenv-pull oci:layout --state-dir small
  assert_empty "$output"
}

@test "a native overlaybd image from another converter is pulled as it is" {
  needs_shared golden
  cp "$SHARED/golden/prefetch.trace" trace
  tar -cf trace.tar trace
  native='.layers[] |= (.annotations = {"\($o)/blob-digest": .digest, "\($o)/blob-size": "\(.size)"})'
  prefix='"containerd.io/snapshot/overlaybd" as $o'
  MANIFEST_EDIT="$prefix | $native"' | .layers[2].annotations["\($o)/acceleration-layer"] = "yes"' \
    make_layout layout "$SHARED"/golden/ext4-{0,1}.tar trace.tar
  succeeds aenv-pull oci:layout --name image
  assert_equal "$(aenv-lsmt cat image | sha256sum | cut -c1-64)" "$(awk '$1 == "ext4" { print $NF }' "$SHARED/golden/expected.tsv")"
  aenv-push image dir:repo:image
  assert_equal "$(jq -r '.layers[0].digest' repo/names/image)" "$(digest_of <"$SHARED/golden/ext4-0.tar")"
  tar -xOf "repo/objects/$(jq -r '.layers[2].digest[7:]' repo/names/image)" trace | cmp - trace
  assert_equal "$(aenv-pull dir:repo:image --eager --state-dir "$(other_state 2)")" "$output"
  fails 2 "which --size cannot change" aenv-pull oci:layout --size 1G

  MANIFEST_EDIT="$prefix | $native | del(.layers[1].annotations)" make_layout layout "$SHARED/golden/ext4-0.tar" 2.tar
  fails 4 "mixes overlaybd layers with others" aenv-pull oci:layout
  MANIFEST_EDIT="$prefix | $native" make_layout layout 2.tar
  fails 4 "layer $(digest_of <2.tar): " aenv-pull oci:layout
}
