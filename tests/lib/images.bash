# shellcheck shell=bash disable=SC2154
# Making OCI images by hand, and looking at what they convert to. Load it after helpers.

# layer FILE LINE...: a tar archive. tests/tools/make-tar.cc describes the lines.
layer() {
  printf '%s\n' "${@:2}" | make-tar >"$1"
}

digest_of() {
  echo "sha256:$(sha256sum | cut -c1-64)"
}

# add_blob LAYOUT MEDIA-TYPE: stores standard input, and prints its descriptor.
add_blob() {
  local digest
  mkdir -p "$1/blobs/sha256"
  digest=$(tee "$1/new" | digest_of)
  mv "$1/new" "$1/blobs/${digest/://}"
  printf '{"mediaType":"%s","digest":"%s","size":%s}' "$2" "$digest" "$(stat -c %s "$1/blobs/${digest/://}")"
}

# set_index LAYOUT DESCRIPTOR: gives that the tag "latest", as the layout's only entry.
set_index() {
  echo '{"imageLayoutVersion":"1.0.0"}' >"$1/oci-layout"
  echo '{"schemaVersion":2,"manifests":['"${2%\}}"',"annotations":{"org.opencontainers.image.ref.name":"latest"}}]}' \
    >"$1/index.json"
}

# make_layout LAYOUT [LAYER-FILE...]: files named *.gz and *.zst are taken to be compressed. CONFIG_EDIT and
# MANIFEST_EDIT may hold jq filters. Leaves the manifest's descriptor in $MANIFEST.
make_layout() {
  local layout=$1 file type layers='' diff_ids='' config oci=application/vnd.oci.image
  for file in "${@:2}"; do
    case $file in
      *.gz) type=+gzip ;;
      *.zst) type=+zstd ;;
      *) type= ;;
    esac
    layers+=,$(add_blob "$layout" "$oci.layer.v1.tar$type" <"$file")
    diff_ids+=,\"$(if [[ $type ]]; then zstd -qdc 2>/dev/null; else cat; fi <"$file" | digest_of)\"
  done
  config=$(echo '{"os":"linux","architecture":"amd64","rootfs":{"type":"layers","diff_ids":['"${diff_ids#,}"']}}' |
    edited "${CONFIG_EDIT-}" | add_blob "$layout" "$oci.config.v1+json")
  MANIFEST=$(echo '{"schemaVersion":2,"mediaType":"'$oci'.manifest.v1+json","config":'"$config"',"layers":['"${layers#,}"']}' |
    edited "${MANIFEST_EDIT-}" | add_blob "$layout" "$oci.manifest.v1+json")
  set_index "$layout" "$MANIFEST"
}

edited() {
  if [[ $1 ]]; then jq -c "$1"; else cat; fi
}

# blob_file LAYOUT FILE: where the layout keeps that content.
blob_file() {
  echo "$1/blobs/$(digest_of <"$2" | tr : /)"
}

# check_disk REF: writes its disk to disk.raw, which e2fsck must find faultless, and its files to tree.txt.
check_disk() {
  rm -f disk.raw
  aenv-lsmt cat "$1" -o disk.raw
  # Some faults are only a question that e2fsck asks, with status 0.
  if ! e2fsck -fn disk.raw >fsck.txt 2>&1 || grep -q '? no' fsck.txt; then
    head -n 30 fsck.txt >&2
    return 1
  fi
  list-tree disk.raw >tree.txt
}

# convert LAYER-FILE...: pulls an image of these layers onto a small disk, as "image", and checks the disk.
convert() {
  make_layout layout "$@"
  succeeds aenv-pull oci:layout --name image --size "${DISK_SIZE:-64M}"
  check_disk image
}

# assert_paths PATH...: tree.txt lists these and no others.
assert_paths() {
  [[ -s tree.txt ]] || return
  assert_equal "paths: $(tail -n +2 tree.txt | cut -d' ' -f1 | cut -c3- | paste -sd' ')" "paths: $*"
}

# assert_file PATH TEXT...: its line in tree.txt holds each TEXT.
assert_file() {
  local line text
  line="$(awk -v path="./$1" '$1 == path' tree.txt) "
  for text in "${@:2}"; do assert_contains "$line" " $text " || return; done
}

assert_text() {
  assert_file "$1" "content=$(printf %s "$2" | sha256sum | cut -c1-64)"
}

# matches_umoci LAYOUT: tree.txt is what umoci unpacks, to the last attribute.
matches_umoci() {
  rm -rf unpacked
  umoci --log error raw unpack --image "$1:latest" unpacked
  list-tree unpacked | diff - tree.txt >differences.txt || { head -n 20 differences.txt && return 1; }
}

needs_root_for_umoci() {
  needs umoci
  ((EUID == 0)) || skip "umoci needs root to unpack owners and devices"
}

# No record, name or temporary file is left.
assert_nothing_published() {
  [[ ! -e $AENV_STATE_DIR ]] || prints_nothing find "$AENV_STATE_DIR"/{images,snapshots,names,tmp} -mindepth 1
}

layer_count() {
  find "$AENV_STATE_DIR/layers" -type f | wc -l
}
