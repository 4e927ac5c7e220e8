#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2154
# aenv-push, and aenv-pull of what it wrote, with each kind of repository.

load ../lib/helpers
load ../lib/images
load ../lib/registry

setup_file() {
  seed_state make_records
}

# The image "base", the image "app" on top of it, and "snap": a record with all that a snapshot has.
make_records() {
  layer 1.tar 'f one size=300000' "f text text=$(printf %01000000d 0)"
  layer 2.tar 'f two'
  make_layout base 1.tar
  CONFIG_EDIT='.config = {Env: ["A=1"], Labels: {kept: "yes"}}' make_layout app 1.tar 2.tar
  aenv-pull oci:base --name base --size 64M
  aenv-pull oci:app --name app --size 64M

  local part layers=''
  for part in memory state drive; do
    yes "$part" | head -c 64K >"$part.raw"
    aenv-lsmt import "$part.raw" -o "$part"
    cp "$part" "$AENV_STATE_DIR/layers/$(sha256sum <"$part" | cut -c1-64)"
    layers+='{"digest":"'$(digest_of <"$part")'","size_bytes":'$(stat -c %s "$part")',"created_by":""}'
  done
  jq -S --slurpfile l <(echo "$layers") '.kind = "snapshot" | .from_a_later_version = [1] | .guest = {
    memory: [$l[0]], device_state: $l[1], device_state_bytes: 100, parent: .disk[0].digest, vm: "vm",
    drives: [{mount_path: "/data", read_only: true, layers: [$l[2], $l[0]]}],
    machine: {vmm: "qemu", vmm_version: "1", accel: "tcg", type: "microvm-quiet", cpu_model: "max", cpu_features: [], devices: [],
      cpus: 1, memory_bytes: 65536, kernel_version: "6", agent_protocol: 1}}' \
    "$AENV_STATE_DIR/images/$(id_of app).json" >record
  cp record "$AENV_STATE_DIR/snapshots/$(jq -cjS 'del(.origin)' record | sha256sum | cut -c1-64).json"
  aenv-store tag "$(basename "$AENV_STATE_DIR"/snapshots/* .json)" snap
}

setup() {
  common_setup
  needs jq curl
  needs_private_network
  export AENV_PLAIN_HTTP_REGISTRIES=$REGISTRY
}

id_of() {
  aenv-store inspect "$@" | jq -r .id
}

needs_s3() {
  "$ROOT/tests/lib/seaweedfs" &>/dev/null || skip "SeaweedFS is not installed; run tests/lib/seaweedfs --install"
  start_s3
}

# round_trip PLACE
round_trip() {
  succeeds in_network aenv-push base "$1:base" --json
  assert_json '.sent_layers == 1 and .sent_bytes < 500000'
  succeeds in_network aenv-push app "$1:app" --json
  assert_json '.layers == 2 and .sent_layers == 1'
  # Another host knows nothing of the blobs, and must still find that they are there.
  rm -r "$AENV_STATE_DIR/cache/blobs"
  succeeds in_network aenv-push snap "$1:snap" --json
  assert_json '.layers == 5 and .sent_layers == 3'

  local empty name pinned
  empty=$(other_state empty)
  for name in app snap; do
    succeeds in_network aenv-pull "$1:$name" --eager --name "$name" --state-dir "$empty"
    assert_equal "$output" "$(id_of "$name")"
  done
  assert_equal "$(aenv-lsmt cat snap --memory --state-dir "$empty" | head -n 1)" memory
  AENV_STATE_DIR=$empty check_disk app
  assert_paths one text two

  # The name moves, and what was printed still gives the first.
  pinned=$(in_network aenv-push base "$1:app")
  assert_equal "$(in_network aenv-pull "$1:app" --state-dir "$empty")" "$(id_of base)"
  in_network aenv-push app "$1:app"
  assert_equal "$(in_network aenv-pull "$pinned" --state-dir "$empty")" "$(id_of base)"
  fails 3 "$1:other" in_network aenv-pull "$1:other"

  succeeds in_network aenv-repo ls "$1" --json
  assert_json 'map([.name, .kind]) == [["app", "image"], ["base", "image"], ["snap", "snapshot"]]'
  succeeds in_network aenv-repo rm "$1:snap"
  assert_equal "$(in_network aenv-repo ls "$1" -q | paste -sd' ')" "app base"
}

@test "images and snapshots go to a folder and back" {
  round_trip "dir:$PWD/shared folder, new/deep"
}

@test "images and snapshots go to a registry and back" {
  needs docker-registry
  start_registry
  round_trip "docker://$REGISTRY/team/things"
}

@test "S3: round trip, multipart upload, paged listing, pruning and refusals" {
  needs socat openssl
  needs_s3
  place="s3://bucket/a prefix/with+signs&more"
  round_trip "$place"
  prints_nothing in_network aenv-repo prune "$place"
  succeeds in_network aenv-repo prune "$place" --grace 0 --json
  assert_json 'length == 5'

  layer big.tar 'f big size=40000000'
  make_layout big big.tar
  id=$(aenv-pull oci:big --size 128M)
  succeeds in_network aenv-push "$id" s3://bucket/big:v1
  blob=$(s3_request bucket/big/names/v1 | jq -r '.layers[0].digest[7:]')
  # The tag of an object that came in parts ends in their number.
  assert_contains "$(s3_request "bucket/big/objects/$blob" --head)" '-3"'
  succeeds in_network aenv-pull s3://bucket/big:v1 --state-dir "$(other_state big)"
  assert_equal "$output" "$id"

  s3_request bucket/big/names/v1 -o manifest
  s3_request 'bucket/big/names/copy-[1-1100]' -T manifest --parallel --no-progress-meter
  assert_equal "$(in_network aenv-repo ls s3://bucket/big -q | wc -l)" 1101

  AWS_SECRET_ACCESS_KEY=hunter2 fails 1 "denied with the key from AWS_ACCESS_KEY_ID" in_network aenv-pull s3://bucket/big:v1
  refute grep hunter2 <<<"$stderr"
  fails 3 "there is no repository there" in_network aenv-pull s3://bucket/elsewhere:v1
  fails 3 NoSuchBucket in_network aenv-repo ls s3://absent/big

  printf '[default]\r\naws_access_key_id = %s\r\naws_secret_access_key=%s\r\n' "$AWS_ACCESS_KEY_ID" "$AWS_SECRET_ACCESS_KEY" >keys
  AWS_ACCESS_KEY_ID='' AWS_SHARED_CREDENTIALS_FILE=keys succeeds in_network aenv-pull s3://bucket/big:v1
  sed 's/default/work/; s/ = /: /' keys | iconv -t UTF-16 >wide
  AWS_ACCESS_KEY_ID='' AWS_PROFILE=work AWS_SHARED_CREDENTIALS_FILE=wide succeeds in_network aenv-pull s3://bucket/big:v1
  # The program's first key is one that the server refuses.
  jq -n '{Version: 1, AccessKeyId: env.AWS_ACCESS_KEY_ID, SecretAccessKey: env.AWS_SECRET_ACCESS_KEY}' >next.json
  jq '.SecretAccessKey = "old"' next.json >key.json
  printf '[default]\ncredential_process = cat key.json && cp next.json key.json\n' >config
  AWS_ACCESS_KEY_ID='' AWS_CONFIG_FILE=config succeeds in_network aenv-pull s3://bucket/big:v1
  AWS_PROFILE=typo fails 1 "AWS_PROFILE is 'typo', which is in neither" in_network aenv-pull s3://bucket/big:v1
  make_certificate
  background socat OPENSSL-LISTEN:8443,bind=127.0.0.1,fork,cert=cert.pem,key=key.pem,verify=0 TCP:127.0.0.1:8333
  wait_for 10 listening 8443
  AWS_ENDPOINT_URL=https://127.0.0.1:8443 fails 1 "for a private authority" in_network aenv-repo ls "$place"
  AWS_ENDPOINT_URL=https://127.0.0.1:8443 AWS_CA_BUNDLE=cert.pem succeeds in_network aenv-repo ls "$place"
  AWS_SECRET_ACCESS_KEY='' fails 1 "has no secret access key" in_network aenv-pull s3://bucket/big:v1
}

@test "a registry that wants a login and redirects to signed URLs of S3 is read whole and lazily" {
  needs docker-registry htpasswd
  needs_s3
  htpasswd -Bbc htpasswd user word 2>/dev/null
  start_registry 5000 REGISTRY_AUTH_HTPASSWD_{REALM=test,PATH="$PWD/htpasswd"} REGISTRY_STORAGE=s3 \
    REGISTRY_STORAGE_S3_{BUCKET=bucket,REGION="$AWS_REGION",REGIONENDPOINT="$AWS_ENDPOINT_URL",SECURE=false} \
    REGISTRY_STORAGE_S3_{ACCESSKEY="$AWS_ACCESS_KEY_ID",SECRETKEY="$AWS_SECRET_ACCESS_KEY"}
  docker_config '{"auths":{"'"$REGISTRY"'":{"username":"user","password":"word"}}}'
  succeeds in_network aenv-push app "docker://$REGISTRY/app"
  blob=$(in_network curl -sf -u user:word -H 'Accept: application/vnd.oci.image.manifest.v1+json' \
    "http://$REGISTRY/v2/app/manifests/latest" | jq -r '.layers[0].digest')
  succeeds in_network curl -s -u user:word -o /dev/null -w '%{redirect_url}' "http://$REGISTRY/v2/app/blobs/$blob"
  [[ $output == "$AWS_ENDPOINT_URL"/*X-Amz-Signature=* ]]

  assert_equal "$(in_network aenv-pull "$REGISTRY/app" --eager --state-dir "$(other_state whole)")" "$(id_of app)"
  in_network aenv-pull "$REGISTRY/app" --name app --state-dir "$(other_state lazy)"
  aenv-lsmt cat app -o app.raw
  in_network aenv-lsmt cat app --state-dir "$(other_state lazy)" | cmp - app.raw
}

@test "an image is published as native overlaybd, which other tools can copy" {
  needs docker-registry skopeo
  start_registry
  in_network aenv-push app "docker://$REGISTRY/app"
  in_network skopeo --insecure-policy copy -q --src-tls-verify=false --preserve-digests "docker://$REGISTRY/app" oci:copy:latest
  succeeds skopeo inspect --raw oci:copy
  assert_json '.layers | length == 2 and all(.mediaType == "application/vnd.oci.image.layer.v1.tar" and
    .annotations[$o + "blob-digest"] == .digest and .annotations[$o + "blob-size"] == "\(.size)")' \
    --arg o containerd.io/snapshot/overlaybd/
  digests=$(jq -c '[.layers[].digest]' <<<"$output")
  succeeds skopeo inspect --config oci:copy
  assert_json '.rootfs.diff_ids == $digests and .config.Env == ["A=1"] and .config.Labels.kept == "yes"' --argjson digests "$digests"
  assert_equal "$(tar -tf "copy/blobs/$(jq -r '.[0]' <<<"$digests" | tr : /)")" overlaybd.commit
  # The sums of the first layer's chunks, as other tools compute them.
  jq -r '.layers[0] | "copy/blobs/sha256/\(.digest[7:]) \(.size / 32800 | floor) \(.annotations["aenv.tail.sha256"])"' \
    <(skopeo inspect --raw oci:copy) >described
  read -r blob count tail <described
  assert_equal "$(tail -c +$((count * 32768 + 1)) "$blob" | digest_of)" "sha256:$tail"
  assert_equal "$(tail -c $((count * 32)) "$blob" | od -An -v -tx1 -w32 | tr -d ' ')" \
    "$(head -c $((count * 32768)) "$blob" | split -b 32768 --filter sha256sum | cut -c1-64)"
  assert_equal "$(aenv-pull oci:copy --state-dir "$(other_state 2)")" "$(id_of app)"
}

@test "pushing to a private registry needs a login" {
  needs docker-registry htpasswd openssl
  start_private_registry
  fails 1 "access is denied without a login" in_network aenv-push app docker://127.0.0.1:5443/app --ca-file cert.pem
  echo '{"auths":{"127.0.0.1:5443":{"username":"user","password":"pass:word"}}}' >auth.json
  REGISTRY_AUTH_FILE=auth.json succeeds in_network aenv-push app docker://127.0.0.1:5443/app --ca-file cert.pem
}

@test "a damaged layer is not pushed, and the name stays where it was" {
  aenv-push base dir:repo:name
  top=$(aenv-lsmt layers app | tail -n 1)
  chmod u+w "$top"
  printf X | dd of="$top" bs=1 seek=5000 conv=notrunc status=none
  fails 4 "does not match its digest" aenv-push app dir:repo:name
  assert_equal "$(aenv-pull dir:repo:name)" "$(id_of base)"
  prints_nothing ls repo/claims
}

@test "a repository's damage is found by a pull, and a cut object is mended by a push" {
  aenv-push app dir:repo:app
  object=repo/objects/$(jq -r '.layers[1].digest[7:]' repo/names/app)
  printf X | dd of="$object" bs=1 seek=2000 conv=notrunc status=none
  fails 4 "have the digest" aenv-pull dir:repo:app --eager --state-dir "$(other_state 2)"
  truncate -s 100 "$object"
  fails 4 "is cut short" aenv-pull dir:repo:app --eager --state-dir "$(other_state 2)"
  aenv-push app dir:repo:app
  succeeds aenv-pull dir:repo:app --eager --state-dir "$(other_state 2)"

  # A manifest that passes one layer off as another.
  jq '.layers[1] += (.layers[0] | {digest, size})' repo/names/app >repo/names/forged
  fails 4 "layer sha256:" aenv-pull dir:repo:forged --eager --state-dir "$(other_state 3)"
}

@test "a layer that was never downloaded is pushed on, or not at all if it is there" {
  aenv-push app dir:first:app
  AENV_STATE_DIR=$(other_state lazy)
  id=$(aenv-pull dir:first:app --name app)
  succeeds aenv-push app dir:first:again --json
  assert_json '.sent_layers == 0'
  succeeds aenv-push app dir:second:app
  cmp first/names/app second/names/app
  rm -r first
  assert_equal "$(aenv-pull dir:second:app --eager)" "$id"
  rm -r second
  check_disk app
}

@test "a new folder is private, and one that is shared with a group is readable by it, whatever the umask" {
  (umask 002 && aenv-push app dir:private:app)
  prints_nothing find private -perm /go=rwx
  mkdir -m 2770 shared
  (umask 077 && aenv-push app dir:shared:app)
  prints_nothing find shared ! -perm -g=rw -o -perm /o=rwx
}

@test "bad destinations are refused" {
  fails 2 "a repository begins with docker://, s3:// or dir:" aenv-push app "$REGISTRY/app"
  fails 2 "not to a digest" aenv-push app "dir:repo@$(digest_of </dev/null)"
  fails 2 "the tag '.hidden'" aenv-push app dir:repo:.hidden
  fails 3 missing aenv-push missing dir:repo:name
  [[ ! -e repo ]]
  mkdir -p project/objects later
  touch project/objects/mine
  fails 1 "is no repository; choose an empty place" aenv-push app dir:project:name
  echo 2 >later/aenv-repository
  fails 1 "newer than this aenv knows" aenv-push app dir:later:name
  assert_equal "$(ls later)" aenv-repository
}
