#!/usr/bin/env bats
# Runs the examples of the README and the manual. tests/cli/recipes.bats has those of aenv-recipes(7).
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm
load ../lib/images
load ../lib/cluster
load ../lib/examples

# By how they begin. These are pictures, or they install or start what a test cannot have. tests/system/deploy.bats,
# tests/system/dist.bats and scripts/clean-root do the like.
NOT_RUN='^(image -|clients -|buildah |export AENV_API_KEY=e2b_|kubectl |nomad |tar -xf |aenv-vm kernel import ./vmlinux-pvm'
NOT_RUN+='|AENV_TEST_FIRECRACKER=|aenv-build /usr/local/share|make |git clone|vmm: firecracker)'

# displays FILE: each ends with a NUL.
displays() {
  awk '/^(\.Ed|```$)/ && inside { printf "%s%c", text, 0; inside = 0; next }
    inside { gsub(/\\e/, "\\"); gsub(/\\&/, ""); text = text $0 "\n" }
    /^(\.Bd -literal|```sh)/ { inside = 1; text = "" }
    sub(/^\.Dl /, "") { printf "%s%c", $0, 0 }' "$1"
}

# One that shows a file is saved, and put to use.
as_shell() {
  local place use
  case $1 in
    'memory: '*) place='"$AENV_STATE_DIR/config.yaml"' use='unset AENV_MEMORY; aenv doctor' ;;
    'python: '*) place=matrix.yaml use='aenv-fork ready --matrix matrix.yaml --dry-run -- make' ;;
    'name: '*) place=aenv.yaml use='aenv-build --memory 256M .; aenv-store inspect web' ;;
    '#!'*) place=start use='chmod +x start; AENV_HOOKS=$PWD aenv run ready -- sh -c "[ -s /dev/shm/token ]"' ;;
    *) echo "$1" && return ;;
  esac
  printf "cat >%s <<'FILE'\n%sFILE\n%s\n" "$place" "$1" "$use"
}

# run_displays FILE...
run_displays() {
  local file text failed=0
  needs_private_network
  start_etcd_if_needed "$@"
  for file; do
    while read -rd '' text; do
      [[ $text =~ $NOT_RUN ]] || run_example "${file##*/}" "$(as_shell "$text"$'\n')" || failed=1
    done < <(displays "$file")
  done
  ((EXAMPLES_RUN > 0 && !failed))
}

start_etcd_if_needed() {
  if [[ $* == *aenv-cluster.7* ]]; then AENV_ETCD=http://127.0.0.1:2379 start_etcd; fi
}

@test "the examples of the README work" {
  run_displays "$ROOT/README.md"
}

@test "the examples of the commands' pages work" {
  needs_fuse
  needs skopeo qemu-img
  ((EUID == 0)) || skip "one of them mounts a disk"
  run_displays "$ROOT"/man/*.1
}

@test "the examples of the other pages work" {
  local pages
  mapfile -t pages < <(printf '%s\n' "$ROOT"/man/*.[57] | grep -v aenv-recipes)
  run_displays "${pages[@]}"
}
