# shellcheck shell=bash disable=SC2154
# Lists of the commands that were built. Load it after helpers.

# aenv-guest is in bin/ too, but runs only inside guests.
programs() {
  local path
  for path in "$BUILD"/bin/*; do [[ $path == */aenv-guest ]] || echo "${path##*/}"; done
}

# commands_under WORD...: prints this command and all its subcommands, one to a line.
commands_under() {
  local subcommand
  echo "$*"
  for subcommand in $("$@" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z-]*\) .*/\1/p'); do
    # `aenv NAME` is aenv-NAME, which is checked under that name.
    [[ $1 == aenv && -e $BUILD/bin/aenv-$subcommand ]] || commands_under "$@" "$subcommand"
  done
}

commands() {
  local program
  for program in $(programs); do commands_under "$program"; done
}
