#!/usr/bin/env bats
# shellcheck disable=SC2016
# --secret at run time. The unit tests have the forms that are masked, and what is blanked on a disk.
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/remote

export TOKEN=ghp_Zq81kkT0v3nWx7Lm2Rb9
SECRET=(--secret "id=token,env=TOKEN")

# The value is in no file of the state directory but the layers, which hold the guest's memory.
assert_not_recorded() {
  refute grep -rlsaF -D skip --exclude-dir=layers --exclude-dir=run --exclude-dir=live -e "$TOKEN" "$AENV_STATE_DIR"
}

console_has() {
  aenv-vm logs "$1" | grep -qF "$2"
}

@test "a command reads its secrets, which are masked in its output, its log and the console" {
  vm=$(aenv-vm start box)
  printf 'first line\r\nsecond=line\0\377\n' >key
  run --separate-stderr aenv-vm exec "$vm" -i "${SECRET[@]}" --secret id=key,src=key -- sh -c '
    cd /run/secrets; sha256sum <key; cat token; echo; base64 token; head -n 1 key >&2
    head -c 9 token; echo between >&2; tail -c +10 token; echo; cat; printf ghp_Z; exit 7' <<<input
  assert_equal "$status $output" "7 $(sha256sum <key)"$'\n***\n***\n***\ninput\nghp_Z'
  assert_equal "$stderr" $'***\r\nbetween'

  # The prompt ends like the beginning of the secret, and is answered only once it has arrived.
  mkfifo keys
  exec 5<>keys
  aenv-vm exec "$vm" -it "${SECRET[@]}" -- sh -c 'printf "gh"; read -r _; cat /run/secrets/token' <keys >screen &
  wait_for 60 grep -q gh screen
  echo >&5
  assert_status 0 $!
  assert_equal "$(<screen)" $'gh\r\n***'

  job=$(aenv-vm exec "$vm" -d "${SECRET[@]}" -- sh -c 'echo "it is $(cat /run/secrets/token)." | tee /dev/console')
  assert_equal "$(aenv-vm logs "$vm" "$job" --follow)" 'it is ***.'
  wait_for 60 console_has "$vm" 'it is ***.'
  guest "$vm" 'test ! -e /run/secrets/token'
  assert_not_recorded
}

@test "what comes from a VM that had a secret is pushed only when asked" {
  vm=$(aenv-vm start box)
  aenv-snap create "$vm" --name before
  aenv-vm exec "$vm" "${SECRET[@]}" -- true
  aenv-snap create "$(aenv-fork "$vm")" --name after
  aenv-vm recover "$vm" --name disk
  fails 1 "may hold the secret 'token'; add --with-secrets" aenv-push after dir:repository:after
  fails 1 "the disk of image" aenv-push disk dir:repository:disk
  refute test -e repository
  aenv-push before dir:repository:before
  aenv-push after dir:repository:after --with-secrets

  AENV_STATE_DIR=$(other_state far) aenv-pull dir:repository:after --name after
  AENV_STATE_DIR=$(other_state far) fails 1 --with-secrets aenv-push after dir:further:after
}

@test "through a server, a secret is masked and is absent from a saved failure's disk" {
  serve
  succeeds remote aenv run box "${SECRET[@]}" -- sh -c 'wc -c </run/secrets/token; cat /run/secrets/token'
  assert_equal "$output" $'24\n***'

  vm=$(remote aenv-vm start box)
  remote aenv-vm exec "$vm" "${SECRET[@]}" -- sh -ec '
    token=$(cat /run/secrets/token); mkdir /work; cd /work
    echo "key=$token" | tee kept deleted overwritten; base64 /run/secrets/token >encoded
    touch "named-$token"; ln -s "$token" link; sync
    rm deleted; echo other | dd of=overwritten conv=notrunc; echo "$token" >unsynced'
  # This is the request with which a matrix saves a failed cell.
  request POST "/aenv/vms/$vm/snapshots" --data "$(jq -n '{name: "saved", secret_values: [env.TOKEN]}')"
  assert_equal "$(guest "$vm" 'cat /work/kept')" "key=$TOKEN"
  mapfile -t layers < <(aenv-snap inspect saved | jq -r '.disk[].digest | sub("sha256:"; "")')
  ((${#layers[@]} > 1))
  for layer in "${layers[@]}"; do
    refute grep -aqF -e "${TOKEN:8}" -e "$(printf %s "$TOKEN" | base64)" "$AENV_STATE_DIR/layers/"*"$layer"*
  done
  assert_disk_is_sound saved
  succeeds remote aenv run saved -- sh -c 'echo 3 >/proc/sys/vm/drop_caches; cat /work/kept'
  assert_equal "$output" 'key=************************'
  assert_not_recorded
}

@test "a bad --secret is refused before a VM starts" {
  fails 125 "host= is not supported" aenv run box --secret id=a,env=TOKEN,host=example.com -- true
  fails 125 "the variable UNSET is not set" aenv run box --secret id=a,env=UNSET -- true
  fails 125 "no '/' or '='" aenv run box --secret id=../a,env=TOKEN -- true
  fails 125 "has a variable's value" aenv run box --secret "id=a,env=$TOKEN" -- true
  refute grep -F "$TOKEN" <<<"$stderr"
  no_vms
}
