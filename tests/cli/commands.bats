#!/usr/bin/env bats
# shellcheck disable=SC2016
# What every command must have.
load ../lib/helpers
load ../lib/commands

@test "every command has --help with an example, and a mistake points there" {
  local command
  while read -ra command; do
    succeeds "${command[@]}" --help
    assert_contains "$output" "Usage: ${command[*]} "
    assert_contains "${output#*$'\n'Example:}" aenv
    assert_contains "$output" $'\nExample:\n'
    run --separate-stderr "${command[@]}" --no-such-option
    [[ $status =~ ^(2|125)$ && $stderr == *"see \`${command[*]} --help\`" ]] || complain "${command[*]}"
  done < <(commands)
  [[ ! -e $AENV_STATE_DIR ]]
}

@test "a slip in a subcommand or an option is answered with the right word" {
  fails 2 "unknown subcommand 'frok' (did you mean 'fork'?)" aenv frok
  fails 2 "unknown option '--memroy=1G' (did you mean '--memory'?)" aenv-vm start box --memroy=1G
  fails 125 "unknown option '-l' (put -- before" aenv-vm exec box ls -l
}

@test "every subcommand and option is in the command's manual page" {
  needs mandoc
  local command page options word missing=()
  while read -ra command; do
    page=$(mandoc -T ascii -O width=1000 "$ROOT/man/${command[0]}.1" | sed 's/.\x08//g')
    # The options that all commands have are described once, in aenv(1).
    options=$("${command[@]}" --help | sed -n '/^Options:/,/^$/s/^  .... *\(--[a-z0-9-]*\).*/\1/p')
    assert_contains "$options" --state-dir
    for word in "${command[@]:1}" $(grep -vxE -- '--(help|version|state-dir)' <<<"$options"); do
      grep -qE -- "(^|[^a-z-])$word([^a-z-]|$)" <<<"$page" || missing+=("${command[*]}: $word")
    done
  done < <(commands)
  prints_nothing printf '%s\n' "${missing[@]}"
}

@test "every command is known to each shell's completion" {
  local program file
  for program in $(programs); do
    for file in "$ROOT"/completions/*; do
      grep -qE "[ {,]$program([ ,}]|$)" <(grep -E '^(complete -F|#compdef|set -l commands)' "$file") ||
        assert_equal "" "$program in $file"
    done
  done
}

@test "aenv(1) lists every command, and refers to every page" {
  local program page
  for program in $(programs | sed -n 's/^aenv-//p'); do
    grep -q "^\.It Cm $program Ta " "$ROOT/man/aenv.1" || assert_equal "" "$program in the list"
  done
  for page in "$ROOT"/man/aenv-*.[157]; do
    page=${page##*/}
    grep -qE "^\.Xr ${page%.*} ${page##*.}( |$)" "$ROOT/man/aenv.1" || assert_equal "" "$page"
  done
}

@test "every setting is in aenv-config(5)" {
  local key keys
  keys=$(sed -n '/kKeys = /,/;/p' "$ROOT/libaenv-core/storage/store/settings.cc" | grep -oE '"[a-z0-9-]+"' | tr -d '"')
  [[ $keys == *memory* ]]
  for key in $keys; do grep -qE "^\.It (.* , )?Ic $key( |$)" "$ROOT/man/aenv-config.5" || assert_equal "" "$key"; done
}

@test "the commands that must start at once load no heavy library" {
  local program
  for program in aenv aenv-vm aenv-snap aenv-fork; do
    succeeds ldd "$BUILD/bin/$program"
    refute grep -E 'libcurl|libarchive|libstdc\+\+' <<<"$output"
  done
  [[ -d $BUILD/libexec/aenv/guest-libraries ]] || exits 1 'not a dynamic executable' ldd "$BUILD/bin/aenv-guest"
}

@test "an installation is whole wherever it is put, and uninstalls cleanly" {
  local root="$PWD/staged root/opt/aenv" program
  make -C "$ROOT" --old-file=all install BUILD="$BUILD" DESTDIR="$PWD/staged root" PREFIX=/opt/aenv
  diff -r "$BUILD/bin" "$root/bin"
  diff -r "$BUILD/libexec" "$root/libexec"
  for program in $(programs); do
    [[ -f $root/share/man/man1/$program.1 && -f $root/share/bash-completion/completions/$program ]]
  done
  prints_nothing find "$root" ! -perm -o+r
  if [[ -d $root/libexec/aenv/kernel ]]; then
    succeeds "$root/bin/aenv" run "oci:$(busybox_image)" -- echo installed
    assert_equal "$output" installed
  fi
  make -C "$ROOT" uninstall DESTDIR="$PWD/staged root" PREFIX=/opt/aenv
  prints_nothing find "$root" ! -type d
}

@test "a user who is not root runs a matrix from an installation in their home, and reads its manual" {
  needs_kernel
  become_user
  rm -r bin libexec
  # shellcheck disable=SC2088
  HOME=$PWD make -C "$ROOT" --old-file=all install BUILD="$BUILD" PREFIX='~/'
  "$ROOT/scripts/make-busybox-image" image
  echo 'n: [1, 2]' >matrix.yaml
  as_user aenv pull oci:image --name box
  # The second run must be able to replace what the first collected.
  for _ in first second; do
    succeeds as_user aenv fork box --memory 128M --matrix matrix.yaml --collect /out -- \
      sh -c 'mkdir -p /out/deep && echo $n >/out/deep/n && chmod 555 /out/deep'
  done
  assert_equal "$(cat aenv-results/*/files/out/deep/n | xargs)" "1 2"
  assert_contains "$(as_user mandoc -T markdown share/man/man7/aenv-recipes.7)" "A NIGHTLY REBUILD"
}

@test "the demo walks the pipeline as a user who is not root" {
  needs_kernel
  become_user
  cp -R "$ROOT/scripts" .
  succeeds as_user env BUILD="$PWD" scripts/demo
  assert_contains "$output" "ok 4 - python=3.12 db=postgres"
  assert_contains "$output" "All 4 clones passed"
}
