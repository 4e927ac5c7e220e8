# shellcheck shell=bash disable=SC2034
# What the tests and the benchmark of lazy loading share. Load it after registry.bash.

FAR_REGISTRY=127.0.0.1:5001

# start_link ROUND-TRIP-MS MBIT-PER-SECOND: makes the registry reachable as $FAR_REGISTRY, through the process $LINK.
start_link() {
  background slow-link 5001 5000 "$1" "$2" "$SCRATCH/link-bytes"
  LINK=$!
  wait_for 10 listening 5001
}

# How much the registry has sent over the link.
link_bytes() {
  cat "$SCRATCH/link-bytes"
}

# One that stays, so that its counters cover all that follows.
start_fetcher() {
  background aenv-cache serve
  wait_for 10 fetcher_has ".pid == $!"
}

# fetcher_has FILTER
fetcher_has() {
  aenv-cache status --json | jq ".fetcher // empty | $1" | grep -qvx 'false\|null'
}

# all_layers_are STATE
all_layers_are() {
  [[ $(aenv-cache ls --json | jq -r '.[].state' | sort -u) == "$1" ]]
}

has_no_remote_layers() {
  local layers
  layers=$(aenv-cache ls -q) && [[ -z $layers ]]
}

# has_lease FOLDER: whether any state directory has one in that repository.
has_lease() {
  compgen -G "$1/leases/*" >/dev/null
}

# cache_is_within BYTES: as du sees it, without the folder itself.
cache_is_within() {
  find "$AENV_STATE_DIR/cache/blocks" -type f -printf '%b\n' 2>/dev/null |
    awk -v limit="$1" '{ bytes += $1 * 512 } END { exit bytes > limit }'
}
