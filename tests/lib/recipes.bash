# shellcheck shell=bash
# Takes files and commands out of aenv-recipes(7), as a reader would copy them.

# block_after TEXT: the first display after the line of the page's source that holds TEXT.
block_after() {
  {
    printf '%s\n' .Dd .Dt .Os '.Sh BLOCK'
    TEXT=$1 awk 'index($0, ENVIRON["TEXT"]) { found = 1 }
      found && /^\.Bd/ { $0 = ".Bd -literal"; inside = 1 }
      inside { print }
      inside && /^\.Ed/ { exit }' "$ROOT/man/aenv-recipes.7"
  } | mandoc -T markdown | sed -n 's/^\t//p' | grep ''
}

# copy_out FILE...: an absolute path goes below the current folder.
copy_out() {
  local file
  for file; do
    mkdir -p "$(dirname "./$file")"
    block_after ".Pa $file :" >"./$file"
    if [[ $(head -c 2 "./$file") == '#!' ]]; then chmod +x "./$file"; fi
  done
}
