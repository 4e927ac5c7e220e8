#!/usr/bin/env bats
# shellcheck disable=SC2016
# What only a real guest can show about pulled disks and pushed snapshots.

load ../lib/helpers
load ../lib/vm
load ../lib/images
load ../lib/registry

setup_file() {
  needs_kernel
}

setup() {
  common_setup
  choose_machine
  needs jq
}

@test "the guest's kernel finds every name in a hashed directory, and can add to it" {
  busybox=$(busybox_image)
  manifest=$(jq -r '.manifests[0].digest | sub(":"; "/")' "$busybox/index.json")
  zstd -qdcf "$busybox/blobs/$(jq -r '.layers[0].digest | sub(":"; "/")' "$busybox/blobs/$manifest")" >1.tar
  # Long names need few files for a tree of two levels. Bytes over 127 hash differently where char is signed.
  seq -f "f crowd/%%C3%%A9$(printf %0240d 0)-%g" 9000 | make-tar >2.tar
  make_layout layout 1.tar 2.tar
  aenv-pull oci:layout --name image
  succeeds aenv run image --cold --memory 256M -- /bin/sh -c 'PATH=/bin:/usr/bin; cd /crowd && touch $(seq 50) &&
    find . -type f -size 0 | wc -l && dmesg >/log && ! grep -i "ext4-fs \(error\|warning\)" /log'
  assert_equal "$output" 9050
}

@test "a snapshot runs on from each kind of repository, in an empty state directory" {
  needs docker-registry curl
  needs_private_network
  export AENV_PLAIN_HTTP_REGISTRIES=$REGISTRY
  start_registry
  places=("dir:$PWD/repo" "docker://$REGISTRY/snapshots")
  if "$ROOT/tests/lib/seaweedfs" &>/dev/null; then
    start_s3
    places+=(s3://bucket/snapshots)
  else
    echo "# S3 is left out: SeaweedFS is not installed" >&3
  fi

  vm=$(aenv-vm start "$(aenv-pull "oci:$(busybox_image)")" --memory 128M)
  aenv-vm exec "$vm" -- sh -c 'echo on disk >/note && mkfifo /ask /answer'
  aenv-vm exec "$vm" -d -- sh -c 'secret=$(cat /proc/sys/kernel/random/uuid)
    while read -r _ </ask; do echo $secret >/answer; done'
  ask='echo >/ask; cat /answer'
  secret=$(aenv-vm exec "$vm" -- sh -c "$ask")
  id=$(aenv-snap create "$vm")
  for place in "${places[@]}"; do in_network aenv-push "$id" "$place:ready"; done

  for place in "${places[@]}"; do
    AENV_STATE_DIR=$(other_state "${place%%:*}")
    export AENV_STATE_DIR
    assert_equal "$(in_network aenv-pull "$place:ready")" "$id"
    succeeds in_network aenv run "$id" -- sh -c "cat /note; $ask"
    assert_equal "$output" "on disk"$'\n'"$secret"
  done
}
