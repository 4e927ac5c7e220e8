# shellcheck shell=bash disable=SC2016,SC2034,SC2154,SC2317
# The jobs that scripts/stress/faults breaks. For each NAME, `before_NAME` clears up after the last try, prepares
# the next and sets `command`. `after_NAME PRINTED` checks what a success must have achieved. A job that must
# not be done twice has `finished_NAME`, which tells whether one that failed had got to its end.

scenarios=(pull push fetch tag rollback remove gc volume kernel restack start snap fork pause resume squash unmount
  recover pool take build boot api)

changes=0 may_end=
FILES='md5sum /dev/shm/* /file*'

guest() { timeout 60 aenv-vm exec "$1" -- sh -eo pipefail -c "$2"; }
sums_in() { timeout 60 aenv run "$1" "${@:2}" -- sh -c "$FILES"; }
state_of() { aenv-vm inspect "$1" 2>/dev/null | jq -r .state; }
ids_of() { printf '%s\n' "$@" | xargs -n 1 aenv-store inspect 2>/dev/null | jq -r .id; }
was_ended() { [[ $may_end ]] && has_ended "$1"; }
is_gone() { [[ $(aenv-store inspect "$1" &>/dev/null || echo $?) == 3 ]]; }
same() { [[ $2 && $1 == "$2" ]] || ! echo "expected '$2', and found '$1'" >&2; }
has_accounts() { same "$(aenv-lsmt get "$@" --path /etc/group | head -n 1)" root:x:0:; }

# "box" is an image, and "ready" a snapshot of it with data in memory and on the disk.
make_fixtures() {
  "$ROOT/scripts/make-busybox-image" layout
  aenv-pull oci:layout --name box
  aenv-vm start box --name a
  ready_sums=$(guest a "head -c 1m /dev/urandom | tee /file >/dev/shm/held; $FILES")
  aenv-snap create a --name ready
  aenv-vm rm a
  aenv-push "$(aenv-pull oci:layout --size 96M --state-dir other)" dir:far:image --state-dir other
  aenv-lsmt cat box -o box.raw
  printf '%s\n' 'FROM box' 'RUN echo built >/built' >Dockerfile
}

pool_member() { aenv-vm pool --json | jq -er '.[].ready[]'; }
end_pool() { aenv-vm pool ready --size 0; }

# The VM "a" runs, and alone. Its files are known to be `sums`.
only_a() {
  end_pool
  aenv-vm ls --json | jq -r '.[] | select(.name != "a" or (.state | IN("running", "paused") | not)).id' | xargs aenv-vm rm -f
  case $(state_of a) in
    paused) aenv-vm resume a ;;
    '') aenv-vm start ready --name a && sums=$ready_sums ;;
  esac
}

# Some of it stays in the guest's cache. A VM serves a few times, lest its stacks add ever more steps.
change_a() {
  ((++changes % 3)) || aenv-vm rm -f a
  only_a
  sums=$(guest a "head -c 64k /dev/urandom | tee /file2 >/dev/shm/new; sync; head -c 8k /dev/urandom >/file3; $FILES")
}

a_is_whole() { same "$(guest a "$FILES")" "$sums"; }

before_pull() {
  aenv-store rm -f pulled
  command=(aenv-pull oci:layout --size 64M --name pulled)
}
after_pull() { aenv-lsmt verify "$1" && has_accounts pulled; }

before_push() {
  rm -rf "$DISK/repository"
  command=(aenv-push box "dir:$DISK/repository:box")
}
after_push() {
  rm -rf other
  aenv-pull "dir:$DISK/repository:box" --eager --name box --state-dir other && has_accounts box --state-dir other
}

before_fetch() {
  aenv-store rm -f lazy
  aenv-pull dir:far:image --name lazy
  command=(aenv-cache fetch lazy)
}
after_fetch() { aenv-lsmt verify lazy && has_accounts lazy; }

before_tag() {
  aenv-store tag box alias
  command=(aenv-store tag ready alias)
}
after_tag() { same "$(aenv-store inspect alias | jq -r .kind)" snapshot; }

before_rollback() {
  aenv-store rm -f live~going live~undone
  aenv-pull oci:layout --size 40M --name live~2
  aenv-store tag box live~1
  aenv-store tag ready live
  versions=$(ids_of live~1 live~2 live)
  command=(aenv-store rollback live)
}
finished_rollback() { [[ $(ids_of live) == "$(ids_of box)" && ! $(ids_of live~going) ]]; }
after_rollback() { same "$(ids_of live live~1 live~undone live~2 live~going)" "$versions"; }

before_remove() {
  aenv-pull oci:layout --size 64M --name pulled
  command=(aenv-store rm -f pulled)
}
after_remove() { is_gone pulled && has_accounts box; }

before_gc() {
  unnamed=$(aenv-pull oci:layout --size 32M)
  command=(aenv-store gc --older-than 0)
}
after_gc() { is_gone "$unnamed" && has_accounts box; }

before_volume() {
  aenv-volume rm -f made
  command=(aenv-volume create made --from box --if-missing)
}
after_volume() { aenv-volume ls -q | grep -qx made; }

before_kernel() {
  rm -rf "$AENV_STATE_DIR/kernels"
  command=(aenv-vm kernel import "$BUILD/libexec/aenv/kernel" --name imported)
}
after_kernel() { same "$(aenv-vm kernel ls --json | jq -r '.[] | select(.default and .names == ["imported"]).id')" "$1"; }

before_restack() {
  [[ -z ${export-} ]] || aenv-ublkd rm "$export"
  rm -rf "$DISK"/{upper,top.lsmt}
  export=$(aenv-ublkd add box --upper "$DISK/upper" --transport nbd)
  head -c 64k /dev/urandom >written
  nbdcopy written "$export"
  command=(aenv-ublkd restack "$export" -o "$DISK/top.lsmt")
}
finished_restack() { [[ -s printed ]]; }
after_restack() { cmp -n 65536 written <(aenv-lsmt cat "$DISK/top.lsmt"); }

before_start() {
  only_a
  command=(aenv-vm start ready --name b)
}
after_start() { was_ended "$1" || same "$(guest "$1" "$FILES")" "$ready_sums"; }

before_snap() {
  change_a
  command=(aenv-snap create a --name taken)
}
after_snap() { same "$(sums_in "$1")" "$sums"; }

before_fork() {
  change_a
  command=(aenv-fork a -n 2)
}
after_fork() {
  local child
  same "$(wc -w <<<"$1")" 2 || return
  for child in $1; do was_ended "$child" || same "$(guest "$child" "$FILES")" "$sums" || return; done
}

before_pause() {
  change_a
  command=(aenv-vm pause a)
}
after_pause() { same "$(state_of a)" paused && aenv-vm resume a && a_is_whole; }

before_resume() {
  change_a
  aenv-vm pause a
  command=(aenv-vm resume a)
}
after_resume() { was_ended a || a_is_whole; }

before_squash() {
  aenv-store rm -f squashed
  command=(aenv-snap squash ready --name squashed)
}
after_squash() { same "$(sums_in "$1")" "$ready_sums"; }

# Removing a VM hands back what it wrote to a volume.
before_unmount() {
  only_a
  aenv-volume create kept --size 16M --if-missing
  aenv-vm start ready --name b --volume kept:/kept
  note=$RANDOM
  guest b "echo $note >/kept/note; sync"
  command=(aenv-vm rm -f b)
}
after_unmount() { same "$(timeout 60 aenv run ready --volume kept:/kept:ro -- cat /kept/note)" "$note"; }

before_recover() {
  only_a
  aenv-vm start ready --name b
  note=$RANDOM
  guest b "echo $note >/note; sync"
  kill -KILL "$(aenv-vm inspect b | jq .supervisor_pid)"
  wait_for 30 has_ended b
  command=(aenv-vm recover b --name rescued)
}
after_recover() { same "$(aenv-lsmt get "$1" --path /note)" "$note"; }

before_pool() {
  only_a
  command=(aenv-vm pool ready --size 1)
}
# Topping it up replaces a member that was killed.
after_pool() {
  local member
  [[ -z $may_end ]] || aenv-vm pool ready || return
  member=$(pool_member) && same "$(aenv-vm start ready --name c)" "$member" && after_start "$member" && end_pool
}

# A start takes a pool's member. Topping the pool up waits for its successor, which is so part of the job.
before_take() {
  only_a
  aenv-vm pool ready --size 1
  command=(sh -c 'id=$(aenv-vm start ready) && echo "$id" && aenv-vm pool ready')
}
after_take() { after_start "$1" && after_pool; }

before_build() {
  only_a
  command=(aenv-build --no-cache --no-snapshot --keep 1 --name built .)
}
after_build() { same "$(aenv-lsmt get "$1" --path /built)" built; }

# The first start of an image stores its boot.
before_boot() {
  only_a
  aenv-store rm -f fresh
  aenv-pull oci:layout --size 48M --name fresh
  command=(aenv run fresh -- echo booted)
}
after_boot() { same "$1" booted; }

before_api() {
  only_a
  if ! listening 8400; then
    background aenv-api --listen 8400
    wait_for 20 listening 8400
  fi
  command=("${NETWORK_ENTRY[@]}" curl --silent --show-error --fail --max-time 60 --header "X-API-Key: $(aenv-api --print-key)"
    --json '{"templateID": "ready"}' http://127.0.0.1:8400/sandboxes)
}
after_api() { after_start "$(jq -r .sandboxID <<<"$1")"; }
