#!/usr/bin/env bats
# Remote layers, from folders and from docker-registry, with no guest. lazy-guests.bats has the guests.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load ../lib/helpers
load ../lib/images
load ../lib/registry
load ../lib/lazy

# The folder "repo" with the image "app": 8 MB of noise in /big, and on top of that /small.
setup_file() {
  needs jq
  seed_state make_repository
}

make_repository() {
  layer 1.tar 'f big size=8000000' 'f other size=2000000'
  layer 2.tar 'f small text=hello'
  make_layout layout 1.tar 2.tar
  tar -xf 1.tar big
  aenv-pull oci:layout --name app --size 64M --state-dir publisher >id
  aenv-push app dir:repo:app --state-dir publisher
  aenv-lsmt cat app -o disk.raw --state-dir publisher
}

setup() {
  common_setup
  MADE=$BATS_FILE_TMPDIR/work
  cp -a "$MADE/repo" repo
}

pull_app() {
  succeeds aenv-pull dir:repo:app --name app
  assert_equal "$output" "$(<"$MADE/id")"
}

# The same through a link on port 5001 that counts bytes, and whose process is $LINK.
pull_app_from_registry() {
  needs docker-registry
  needs_private_network
  start_registry
  export AENV_PLAIN_HTTP_REGISTRIES=$REGISTRY,$FAR_REGISTRY
  cp -a "$MADE/publisher" publisher
  in_network aenv-push app "docker://$REGISTRY/app" --state-dir publisher
  start_link 0 10000
  succeeds in_network aenv-pull "$FAR_REGISTRY/app" --name app
}

reads_big() {
  "${NETWORK_ENTRY[@]}" aenv-lsmt get app --path /big | cmp - "$MADE/big"
}

largest_in() {
  find "$1" -type f -printf '%s %p\n' | sort -n | tail -n 1 | cut -d' ' -f2-
}

# spoil FILE OFFSET
spoil() {
  chmod u+w "$1"
  printf spoilt | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

@test "a pull fetches only metadata, and a read only what it needs, once" {
  pull_app_from_registry
  (($(link_bytes) < 100000))
  succeeds aenv-cache ls --json
  assert_json 'map(.state) == ["remote", "remote"] and .[0].sources == ["docker://127.0.0.1:5001/app"]'
  assert_equal "$(in_network aenv-lsmt get app --path /small)" hello
  (($(link_bytes) < 500000))

  reads_big
  local fetched
  fetched=$(link_bytes)
  # It reads up to a mebibyte ahead.
  ((fetched > 8000000 && fetched < 9600000))
  succeeds aenv-cache stop
  kill "$LINK"
  AENV_FETCH_TIMEOUT=2s reads_big
  succeeds aenv-cache ls app
  assert_contains "$output" partial
}

@test "fetch, aenv-lsmt layers and --eager each make the source unnecessary" {
  local way
  for way in "aenv-cache fetch app" "aenv-lsmt layers app" "aenv-pull --eager dir:repo:app"; do
    pull_app
    reads_big
    $way
    mv repo away
    prints_nothing aenv-cache ls -q
    succeeds aenv-lsmt verify app
    aenv-lsmt cat app | cmp - "$MADE/disk.raw"
    mv away repo
    aenv-store rm app
  done
}

@test "converting an image replaces its stubs" {
  pull_app
  succeeds aenv-pull "oci:$MADE/layout" --size 64M
  prints_nothing aenv-cache ls -q
}

@test "damaged, cut and deleted cache files are fetched again" {
  pull_app
  reads_big
  local file
  file=$(largest_in "$AENV_STATE_DIR/cache/blocks")
  spoil "$file" 4000000
  spoil "$file" 400
  reads_big
  truncate -s 3000000 "$file"
  reads_big
  rm -r "$AENV_STATE_DIR/cache"
  reads_big
  # Each was mended, not merely passed by.
  mv repo away
  AENV_FETCH_TIMEOUT=1 reads_big
}

@test "a damaged block from the source is never served or kept" {
  pull_app
  local blob
  blob=$(largest_in repo)
  cp "$blob" good
  spoil "$blob" 4000000
  fails 4 "fails its checksum" aenv-lsmt get app --path /big -o got
  fails 4 "fails its checksum" aenv-cache fetch app
  # A chunk from further on.
  cat good >"$blob"
  dd if=good of="$blob" bs=32K skip=200 seek=100 count=1 conv=notrunc status=none
  fails 4 "at offset 3276800 fails its checksum" aenv-lsmt get app --path /big -o got
  cat good >"$blob"
  reads_big
}

@test "while the source is down a read-only export's reads wait, then fail with EIO, and later succeed" {
  needs qemu-io qemu-img
  export AENV_FETCH_TIMEOUT=2
  pull_app_from_registry
  local remote local_disk reader
  remote=$(in_network aenv-ublkd add app --transport nbd)
  aenv-lsmt import "$MADE/disk.raw" -o local.lsmt
  local_disk=$(aenv-ublkd add local.lsmt --transport nbd)

  aenv-cache clear
  kill "$LINK"
  wait_for 10 process_gone "$LINK"
  in_network aenv-ublkd restart
  run qemu-io -r -f raw -c 'read 0 32M' "$remote"
  assert_contains "$output" "Input/output error"
  assert_contains "$(<"$AENV_STATE_DIR/run/fetch/log")" 127.0.0.1:5001
  fails 75 "gave up after 2 s" in_network aenv-lsmt cat app -o got

  # Now it accepts connections and says nothing.
  start_link 0 10000
  kill -STOP "$LINK"
  aenv-cache stop
  AENV_FETCH_TIMEOUT=100 start_fetcher
  qemu-img compare -q -f raw -F raw "$remote" "$MADE/disk.raw" 3>&- &
  reader=$!
  wait_for 20 fetcher_has '.waiting_reads > 0'
  qemu-img compare -q -f raw -F raw "$local_disk" "$MADE/disk.raw"
  succeeds aenv-ublkd add local.lsmt --rw --transport nbd
  fetcher_has '.waiting_reads > 0'
  kill -CONT "$LINK"
  wait "$reader"
}

@test "readers of a stalled FUSE file hold up no other" {
  needs_fuse
  pull_app_from_registry
  local remote local_disk part readers=()
  remote=$(in_network aenv-ublkd add app --transport fuse)
  aenv-lsmt import "$MADE/disk.raw" -o local.lsmt
  local_disk=$(aenv-ublkd add local.lsmt --transport fuse)
  kill -STOP "$LINK"
  for part in {0..63}; do
    dd if="$remote" of=/dev/null bs=256K skip="$part" count=1 status=none 3>&- &
    readers+=($!)
  done
  wait_for 20 fetcher_has '.waiting_reads >= 8'
  timeout 30 cmp "$local_disk" "$MADE/disk.raw"
  fetcher_has '.waiting_reads >= 8'
  kill -CONT "$LINK"
  wait "${readers[@]}"
  cmp "$remote" "$MADE/disk.raw"
}

@test "layers that containerd/overlaybd made are read lazily only from their registry over TLS" {
  needs_shared golden
  local files id
  files=("$SHARED"/golden/{l0.lz4-4k.tar,l1.lsmt,l2.lz4-64k-trailer.zfile})
  MANIFEST_EDIT='.layers[] |= (.annotations = {"containerd.io/snapshot/overlaybd/blob-digest": .digest,
    "containerd.io/snapshot/overlaybd/blob-size": (.size | tostring)})' make_layout foreign "${files[@]}"
  needs docker-registry skopeo openssl
  needs_private_network
  start_registry
  make_certificate
  start_registry 5443 REGISTRY_HTTP_TLS_{CERTIFICATE="$PWD/cert.pem",KEY="$PWD/key.pem"}
  publish oci:foreign:latest foreign:latest --preserve-digests
  succeeds in_network aenv-pull --ca-file cert.pem 127.0.0.1:5443/foreign --name foreign
  id=$output
  assert_equal "$(aenv-cache ls foreign -q)" "$(for file in "${files[@]}"; do digest_of <"$file"; done)"
  aenv-lsmt cat "${files[@]}" -o golden.raw
  in_network aenv-lsmt cat foreign | cmp - golden.raw
  in_network aenv-push foreign dir:repo:foreign
  succeeds in_network aenv-cache fetch foreign
  aenv-lsmt cat foreign | cmp - golden.raw

  AENV_STATE_DIR=$(other_state plain)
  assert_equal "$(in_network aenv-pull --plain-http "$REGISTRY/foreign")" "$id"
  has_no_remote_layers
  AENV_STATE_DIR=$(other_state folder)
  succeeds aenv-pull dir:repo:foreign
  # The push has compressed the one that was not, and so given it sums.
  assert_equal "$(aenv-cache ls -q)" "$(digest_of <"${files[1]}")"
}

@test "a stub with no sums, as an earlier release left it, is downloaded and checked before it is read" {
  pull_app
  local stub blob
  for stub in "$AENV_STATE_DIR"/layers/*; do
    { head -n 1 "$stub" && tail -n +2 "$stub" | jq 'del(.tail)'; } >old
    mv -f old "$stub"
  done
  blob=$(largest_in repo)
  cp "$blob" good
  spoil "$blob" 4000000
  fails 4 "have the digest" aenv-lsmt get app --path /small
  cat good >"$blob"
  reads_big
  has_no_remote_layers
}

@test "a fetcher that is killed or stopped in the middle of a read fails nothing" {
  pull_app_from_registry
  kill -STOP "$LINK"
  reads_big 3>&- &
  local reader=$!
  wait_for 20 fetcher_has '.waiting_reads > 0'
  local pid
  pid=$(aenv-cache status --json | jq .fetcher.pid)
  kill -KILL "$pid"
  wait_for 20 fetcher_has ".pid != $pid and .waiting_reads > 0"
  succeeds aenv-cache stop
  kill -CONT "$LINK"
  wait "$reader"
}

@test "a fetcher of an earlier release, which refuses a request, is replaced" {
  needs python3
  pull_app
  aenv-cache stop
  mkdir -p "$AENV_STATE_DIR/run/fetch"
  rm -f "$AENV_STATE_DIR/run/fetch/socket"
  cat >older.py <<'END'
import json, os, pathlib, socket, struct, sys
started = pathlib.Path("/proc/self/stat").read_text().rsplit(")")[-1].split()[19]
boot = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
os.chdir(sys.argv[1])
listener = socket.create_server("listening", family=socket.AF_UNIX)
os.rename("listening", "socket")
while True:
    with listener.accept()[0] as client, client.makefile("rb") as stream:
        stops = json.loads(stream.read(struct.unpack("<I", stream.read(4))[0]))["op"] == "stop"
        refusal = {"kind": 1, "errno": 0, "message": "the running fetcher is too old for this; run `aenv-cache stop`"}
        reply = json.dumps({"result": f"{os.getpid()}/{started}/{boot}"} if stops else {"error": refusal}).encode()
        client.sendall(struct.pack("<I", len(reply)) + reply)
    if stops:
        break
END
  background python3 older.py "$AENV_STATE_DIR/run/fetch"
  older=$!
  wait_for 10 test -S "$AENV_STATE_DIR/run/fetch/socket"
  reads_big
  process_gone "$older"
}

@test "a folder that is not mounted is down; one that has lost the blob says so at once" {
  export AENV_FETCH_TIMEOUT=200ms
  pull_app
  mv repo away
  fails 75 "missing or empty" aenv-lsmt cat app -o got
  mv away repo
  aenv-cache stop
  rm "$(largest_in repo)"
  fails 3 "dir:$PWD/repo" env AENV_FETCH_TIMEOUT=1h aenv-lsmt cat app -o got
}

@test "an open layer is completed and verified in the background, and is not evicted as the last copy" {
  export AENV_DOWNLOAD_DELAY=0
  needs qemu-img
  pull_app
  local disk
  disk=$(aenv-ublkd add app --transport nbd)
  wait_for 30 all_layers_are verified
  succeeds aenv-cache clear --dry-run
  all_layers_are verified

  # The source confirms the small blob, and has lost the large one.
  aenv-cache stop
  rm "$(largest_in repo)"
  succeeds env AENV_DOWNLOAD_RATE=0 aenv-cache clear
  succeeds aenv-cache status --json
  assert_json '.used_bytes < 500000'
  assert_equal "$(aenv-cache ls -q | wc -l)" 1
  qemu-img compare -q -f raw -F raw "$disk" "$MADE/disk.raw"
}

@test "the cache stays within its limit, also one that is lowered, or that the disk cannot give" {
  pull_app
  AENV_CACHE_SIZE=3M reads_big
  succeeds aenv-cache status --json
  assert_json '.used_bytes > 1048576 and .used_bytes <= 3145728 and .limit_bytes == 3145728'
  aenv-cache stop
  AENV_CACHE_SIZE=1M start_fetcher
  wait_for 10 cache_is_within 1048576
  aenv-cache stop

  background prlimit --fsize=100000 aenv-cache serve
  wait_for 10 fetcher_has .pid
  reads_big
  cache_is_within 1048576
}

@test "another server's claim to a remote layer is checked, never believed" {
  needs perl
  pull_app
  # Other bytes under the same layer ID.
  local blob other sum chunks
  cp -a repo forged
  blob=$(largest_in forged)
  aenv-lsmt decompress "$blob" -o forged.lsmt
  spoil forged.lsmt 4000000
  aenv-lsmt compress forged.lsmt -o forged.zfile
  # With sums that fit them.
  tar -cf forged.tar forged.zfile
  chunks=$(($(stat -c %s forged.tar) / 32768))
  head -c $((chunks * 32768)) forged.tar |
    perl -MDigest::SHA=sha256 -e 'print sha256($chunk) while read STDIN, $chunk, 32768' >sums
  cat sums >>forged.tar
  sum=$(tail -c +$((chunks * 32768 + 1)) forged.tar | digest_of)
  other=$(digest_of <forged.tar)
  cp forged.tar "${blob%/*}/${other#*:}"
  jq -c --arg digest "$other" --argjson size "$(stat -c %s forged.tar)" --arg sum "${sum#*:}" '.layers[0] |= (
    .digest = $digest | .size = $size | .annotations["aenv.tail.sha256"] = $sum |
    .annotations["containerd.io/snapshot/overlaybd/blob-digest"] = $digest |
    .annotations["containerd.io/snapshot/overlaybd/blob-size"] = ($size | tostring))' repo/names/app >manifest
  mv -f manifest forged/names/app
  fails 4 "not the one that its manifest names" aenv-pull dir:forged:app
  reads_big

  # In the other order, the honest pull drives the forgery out.
  AENV_STATE_DIR=$(other_state second)
  succeeds aenv-pull dir:forged:app --name app
  aenv-lsmt get app --path /big -o forged.big
  refute cmp -s forged.big "$MADE/big"
  pull_app
  reads_big
}

@test "a later manifest cannot replace the sums of a remote layer" {
  pull_app
  local blob chunks sum
  blob=$(largest_in repo)
  chunks=$(($(stat -c %s "$blob") / 32800))
  spoil "$blob" $((100 * 32768))
  printf %b "$(dd if="$blob" bs=32K skip=100 count=1 status=none | sha256sum | cut -c1-64 | sed 's/../\\x&/g')" |
    dd of="$blob" bs=1 seek=$(($(stat -c %s "$blob") - (chunks - 100) * 32)) conv=notrunc status=none
  sum=$(tail -c +$((chunks * 32768 + 1)) "$blob" | digest_of)
  jq -c --arg sum "${sum#*:}" '.layers[0].annotations["aenv.tail.sha256"] = $sum' repo/names/app >repo/names/forged
  fails 4 "have the digest" aenv-pull dir:repo:forged
}

@test "repositories of one registry share remote layers, and stand in for each other" {
  pull_app_from_registry
  in_network aenv-push app "docker://$REGISTRY/copy" --state-dir publisher
  succeeds in_network aenv-pull "$FAR_REGISTRY/copy"
  (($(link_bytes) < 200000))
  rm -r "$SCRATCH/registry/docker/registry/v2/repositories/copy"
  reads_big
}

@test "a private registry is read with the pull's authority, and no secret is stored" {
  needs docker-registry htpasswd openssl
  needs_private_network
  make_certificate
  htpasswd -Bbn me sesame >passwords
  start_registry 5000 REGISTRY_HTTP_TLS_{CERTIFICATE="$PWD/cert.pem",KEY="$PWD/key.pem"} \
    REGISTRY_AUTH{=htpasswd,_HTPASSWD_REALM=test,_HTPASSWD_PATH="$PWD/passwords"}
  mkdir "$DOCKER_CONFIG"
  local login
  login=$(printf me:sesame | base64)
  echo '{"auths":{"'"$REGISTRY"'":{"auth":"'"$login"'"}}}' >"$DOCKER_CONFIG/config.json"
  cp -a "$MADE/publisher" publisher
  in_network aenv-push app "docker://$REGISTRY/app" --state-dir publisher --ca-file cert.pem
  cat key.pem cert.pem >both.pem
  succeeds in_network aenv-pull "$REGISTRY/app" --name app --ca-file both.pem
  rm both.pem

  mv "$DOCKER_CONFIG" logged-out
  start_fetcher
  fails 1 "$REGISTRY" in_network aenv-lsmt cat app -o got
  mv logged-out "$DOCKER_CONFIG"
  reads_big

  # A login that has worked is refused, and the configuration has a new one.
  aenv-cache clear
  htpasswd -Bbn me renewed >passwords
  docker_config '{"auths":{"'"$REGISTRY"'":{"username":"me","password":"renewed"}}}'
  reads_big
  refute grep -rqaE "sesame|$login|PRIVATE KEY" "$AENV_STATE_DIR"
}

@test "one job's login and proxy, or its lack of them, fail no other job's reads" {
  needs docker-registry htpasswd openssl qemu-img
  needs_private_network
  start_private_registry
  docker_config '{"auths":{"'"$PRIVATE_REGISTRY"'":{"username":"user","password":"pass:word"}}}'
  cp -a "$MADE/publisher" publisher
  in_network aenv-push app "docker://$PRIVATE_REGISTRY/app" --state-dir publisher --ca-file cert.pem
  in_network aenv-pull "$PRIVATE_REGISTRY/app" --name app --ca-file cert.pem
  layer 3.tar 'f unrelated text=hello'
  make_layout unrelated 3.tar
  aenv-push "$(aenv-pull oci:unrelated --size 32M --state-dir publisher)" dir:repo:unrelated --state-dir publisher
  aenv-pull dir:repo:unrelated --name unrelated
  aenv-cache stop
  export AENV_DOWNLOAD_RATE=0 AENV_NETWORK_RETRIES=0
  # The first job starts the daemon and the fetcher. It has no login, and a proxy that is gone.
  in_network env DOCKER_CONFIG=/nowhere https_proxy=http://127.0.0.1:1 aenv-ublkd add unrelated --transport nbd
  disk=$(in_network aenv-ublkd add app --rw --transport nbd)
  qemu-img compare -f raw -F raw "$disk" "$MADE/disk.raw"
  # The daemon tells the next fetcher what it needs.
  aenv-cache clear
  aenv-cache stop
  qemu-img compare -f raw -F raw "$disk" "$MADE/disk.raw"
  (($(aenv-cache status --json | jq .fetcher.fetched_bytes) > 8000000))
  refute grep -rqaF pass:word "$AENV_STATE_DIR"
}

@test "a trace is recorded, travels with the image and fetches what the reader will need" {
  pull_app
  fails 3 "has no trace" aenv-cache trace app
  succeeds aenv-cache record app
  local disk
  needs qemu-io
  disk=$(aenv-ublkd add app --transport nbd)
  qemu-io -r -f raw -c 'read 8M 1M' -c 'read 0 4k' "$disk"
  aenv-ublkd rm "$disk"
  wait_for 10 fetcher_has '.recordings == 0'
  succeeds aenv-cache trace app --json
  assert_json 'map(.length_bytes) | add | . > 1000000 and . < 1200000'
  succeeds aenv-push app dir:repo:app --json
  assert_json '.sent_bytes < 10000'
  succeeds aenv-cache trace app -o first.trace

  AENV_STATE_DIR=$(other_state second)
  pull_app
  aenv-cache trace app -o - | cmp - first.trace
  start_fetcher
  succeeds aenv-cache warm app
  disk=$(aenv-ublkd add app --transport nbd)
  qemu-io -r -f raw -c 'read 8M 1M' -c 'read 0 4k' "$disk"
  fetcher_has '.misses == 0 and .fetched_bytes < 1500000'

  succeeds aenv-cache trace app --forget
  fails 3 "has no trace" aenv-cache trace app
  head -c 50 first.trace >cut.trace
  fails 4 "cut.trace: the trace is not as long" aenv-cache trace app --import cut.trace
  succeeds aenv-cache trace app --import - <first.trace
  aenv-cache trace app -o - | cmp - first.trace
}

@test "a volume on remote layers is leased against a prune, and then downloaded" {
  pull_app
  AENV_DOWNLOAD_RATE=0 start_fetcher
  succeeds aenv-cache status --json
  assert_json '.needed_layers == 0'
  succeeds aenv-volume create --from app saved
  wait_for 10 has_lease repo
  succeeds aenv-cache ls --json
  assert_json 'length == 2 and all(.needed_by == [{kind: "volume", id: "saved"}])'
  aenv-repo rm dir:repo:app
  aenv-repo prune dir:repo --grace 0

  # Any command on VMs takes the work up again.
  aenv-cache stop
  aenv-vm ls
  wait_for 30 has_no_remote_layers
  wait_for 10 refute compgen -G 'repo/leases/*'
  rm -r repo
  aenv-lsmt cat app | cmp - "$MADE/disk.raw"
}

@test "two ways to one repository each keep their lease" {
  layer 3.tar 'f third size=3000000'
  make_layout layout 3.tar
  aenv-push "$(aenv-pull oci:layout --size 32M --state-dir publisher)" dir:repo:second --state-dir publisher
  ln -s repo link
  pull_app
  aenv-pull dir:link:second --name second
  AENV_DOWNLOAD_RATE=0 start_fetcher
  for image in app second; do aenv-volume create --from "$image" "of-$image"; done
  for image in app second; do aenv-repo rm "dir:repo:$image"; done
  aenv-repo prune dir:repo --grace 0
  reads_big
  aenv-lsmt get second --path /third | cmp - <(tar -xOf 3.tar third)
}

@test "a build on remote layers still needs them after it has been pushed somewhere" {
  pull_app
  AENV_DOWNLOAD_RATE=0 start_fetcher
  mkdir context
  printf '%s\n' 'FROM app' 'ENV mine=yes' >context/Dockerfile
  aenv-build --no-snapshot --name built context
  aenv-push built dir:repo:built
  succeeds aenv-cache ls --json
  assert_json 'length == 2 and all(.needed_by | length == 1)'
}

@test "a download that an earlier run left spoiled begins again from the cache, which is its last copy" {
  pull_app
  AENV_DOWNLOAD_RATE=0 start_fetcher
  aenv-lsmt cat app >/dev/null
  aenv-volume create --from app saved
  aenv-cache stop
  cached=$(largest_in "$AENV_STATE_DIR/cache/blocks")
  download=$AENV_STATE_DIR/cache/downloads/${cached##*/}
  install -D -m 644 <(echo spoilt) "$download"
  rm -r repo
  aenv-vm ls
  wait_for 60 has_no_remote_layers
  aenv-lsmt cat app | cmp - "$MADE/disk.raw"
}

@test "downloads leave the disk's reserve free, and reads pass the cache by" {
  local reserve=(env AENV_DISK_RESERVE=1000T)
  fails 75 "kept in reserve" "${reserve[@]}" aenv-pull dir:repo:app --eager
  fails 75 "kept in reserve" "${reserve[@]}" aenv-pull "oci:$MADE/layout"
  pull_app
  AENV_DISK_RESERVE=1000T start_fetcher
  fails 75 "kept in reserve" "${reserve[@]}" aenv-cache fetch app
  aenv-volume create --from app saved
  wait_for 10 grep -q "downloading layer .* kept in reserve" "$SCRATCH/background.log"
  reads_big
  all_layers_are remote
  has_lease repo
}

@test "a moved state directory works, for a user who is not root too" {
  become_user
  cp -a "$MADE/repo" repo
  chmod -R a+rX repo
  succeeds as_user aenv-pull dir:repo:app --name app --state-dir before
  mv before "$AENV_STATE_DIR"
  as_user aenv-lsmt get app --path /big | cmp - "$MADE/big"
}

@test "a bad setting, a damaged stub and a stub out of place are each named" {
  pull_app
  fails 2 AENV_CACHE_SIZE env AENV_CACHE_SIZE=lots aenv-lsmt cat app -o got
  aenv-cache stop
  local stub
  stub=$(largest_in "$AENV_STATE_DIR/layers")
  cp "$stub" copied
  fails 4 "in no state directory" env -u AENV_STATE_DIR aenv-lsmt cat ./copied -o got --state-dir "$AENV_STATE_DIR"
  chmod u+w "$stub"
  truncate -s 100 "$stub"
  fails 4 "${stub##*/}" aenv-lsmt cat app -o got
  pull_app
  reads_big
}

@test "only the fetcher loads the network libraries" {
  needs ldd
  succeeds ldd "$BUILD"/bin/aenv-{lsmt,ublkd,vm,fork,store} "$BUILD/libexec/aenv/aenv-supervisor"
  refute grep -q libcurl <<<"$output"
  succeeds ldd "$BUILD/bin/aenv-cache"
  assert_contains "$output" libcurl
}
