#!/usr/bin/env bats
# Each shell runs on a terminal with the files that `make install` places, and we press Tab.
load ../lib/helpers

pull_images() {
  aenv-pull "oci:$(busybox_image)" --size 64M --name team/box:v1 >/dev/null
  aenv-store tag team/box:v1 "odd\$(name)"
  "$ROOT/scripts/install" prefix
}

setup_file() { seed_state pull_images; }

setup() {
  common_setup
  needs tmux
  SHARE=$BATS_FILE_TMPDIR/work/prefix/share
  export HOME=$SCRATCH/home
  mkdir "$HOME"
  touch "my layer.lsmt"
}

teardown() {
  terminal kill-server 2>/dev/null || true
  common_teardown
}

terminal() {
  (cd "$SCRATCH" && tmux -f /dev/null -S tmux.sock "$@" 3>&- 4>&-)
}

# start_shell SETUP COMMAND...
start_shell() {
  terminal new-session -d -x 250 -y 20 -c "$PWD" "${@:2}"
  terminal send-keys "$1" Enter
}

# completes TYPED WORD...: after Tab, the command line ends with these words.
completes() {
  local typed=$1
  shift
  rm -f seen
  # The line is then run as the arguments of printf, so quoting is put to the test too.
  terminal send-keys -l "$typed"
  terminal send-keys Tab C-a "printf '%s\\n' " C-e " >words; mv words seen" Enter
  wait_for 20 test -e seen || ! terminal capture-pane -p
  assert_equal "$(tail -n $# seen)" "$(printf '%s\n' "$@")"
}

completes_everything() {
  local id state
  id=$(aenv-store ls -q)
  completes "aenv-lsmt deco" decompress
  completes "aenv-lsmt compress --alg" --algorithm
  completes "aenv-lsmt compress --algorithm=l" --algorithm=lz4
  completes "aenv-lsmt info my" info "my layer.lsmt"
  completes "aenv-store rm my" rm my
  completes "aenv-lsmt info te" team/box:v1
  completes "aenv-store inspect team/box:" team/box:v1
  completes "aenv-store inspect od" "odd\$(name)"
  completes "aenv-store rm ${id::5}" "${id::12}"
  if command -v aenv >/dev/null; then completes "aenv store inspect te" team/box:v1; fi
  state=$(other_state empty)
  completes "aenv-store --state-dir '$state' rm te" te
  [[ ! -e $state ]]
  mv "$AENV_STATE_DIR" "$state"
  completes "aenv-store --state-dir '$state' rm te" team/box:v1
}

@test "bash completes subcommands, options, values, files, names and IDs" {
  [[ -e /usr/share/bash-completion/bash_completion ]] || skip "bash-completion is not installed"
  start_shell "source /usr/share/bash-completion/bash_completion" env "XDG_DATA_DIRS=$SHARE" bash --norc
  completes_everything
}

@test "zsh completes the same" {
  needs zsh
  start_shell "bindkey -e; fpath+=('$SHARE/zsh/site-functions'); autoload compinit; compinit -uD" zsh -f
  completes_everything
}

@test "fish completes the same" {
  needs fish
  # Without this folder, fish would start reading every manual page in the background.
  mkdir -p "$HOME/.local/share/fish/generated_completions" "$HOME/.cache/fish/generated_completions"
  start_shell "set fish_autosuggestion_enabled 0" env -u XDG_DATA_HOME -u XDG_CONFIG_HOME "XDG_DATA_DIRS=$SHARE" fish
  completes_everything
}
