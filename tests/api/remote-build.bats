#!/usr/bin/env bats
# shellcheck disable=SC2016
# aenv-build against a server.
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/build
load ../lib/remote

@test "a build takes its context and secrets from the client, and is the same as one on the node" {
  serve
  mkdir -p context/src/deep
  echo hello >context/src/deep/$'odd \xff name'
  head -c 600K /dev/urandom >context/src/large
  ln -s /etc/hostname context/src/link
  echo private >context/src/ignored.env
  echo '**/*.env' >context/.dockerignore
  echo 'a long secret value' >token
  cat >context/aenv.yaml <<'END'
name: app
from: box
drives: ["box:/mnt/other:ro"]
network: {deny: [192.0.2.1]}
steps:
  - arg: WORD
  - copy: src /src
  - run: --mount=type=secret,id=token wc -c </run/secrets/token >/size && echo "$WORD" >/word
start-cmd: touch /dev/started
ready-cmd: test -e /dev/started
END
  local options=(--build-arg WORD=given --secret "id=token,src=token" --keep 1 context) id
  remote aenv-build --json "${options[@]}" >built
  assert_equal "$(jq -c '[.steps[].cached, .name_moved]' built)" "[false,false,false,true]"
  id=$(id_of app)
  assert_equal "$(jq -r .id built)" "$id"
  succeeds remote aenv run app -- sh -c \
    'cat /size /word /src/deep/* /dev/started; readlink /src/link; ls /src /mnt/other/bin/sh'
  assert_equal "$(xargs <<<"$output")" "20 given hello /etc/hostname /mnt/other/bin/sh /src: deep large link"
  file_of app /src/large | cmp - context/src/large
  assert_equal "$(aenv-snap inspect app | jq -c '.network_limits[].deny')" '["192.0.2.1"]'

  succeeds remote aenv run app --cpus 2 -- sh -c 'nproc; ls /dev/started /mnt/other/bin/sh'
  assert_equal "$(xargs <<<"$output")" "2 /dev/started /mnt/other/bin/sh"

  succeeds remote aenv-build "${options[@]}"
  assert_equal "$output" "$id"
  # The node's own build finds the same steps in the cache.
  builds CC --no-snapshot --name local "${options[@]}"
  succeeds remote aenv-build --no-snapshot --image disk "${options[@]}"
  assert_equal "$(id_of app) $(id_of disk) $(id_of app~1)" "$output $output $id"
}

@test "a build cannot reach the node's files or network, nor more of the client than its context" {
  serve
  echo private | tee outside >ignored
  mkdir context
  mv ignored context
  echo ignored >context/.dockerignore
  ln -s "$PWD/outside" context/link
  cd context
  for source in ignored link ../outside; do
    dockerfile "COPY $source /x"
    same aenv-build
    assert_equal "$status" 3
  done
  printf 'ARG BASE\nFROM $BASE\n' >Dockerfile
  fails 2 "line 2: 'oci:' sources are refused on a server" remote aenv-build --build-arg "BASE=oci:$(busybox_image)"
  dockerfile "COPY --from=dir:$PWD:box /x /x"
  fails 2 "refused on a server" remote aenv-build
  dockerfile "ADD $API/health /x"
  fails 1 "ADD can reach only what RUN can" remote aenv-build
  assert_contains "$stderr" "line 2: "
  refute grep health ../api.log
  dockerfile "RUN true"
  fails 2 "gives guests no network" remote aenv-build --net nat
  fails 2 "only the node's operator" remote aenv-build --reset-policy
  same aenv-build --name box
  same aenv-build --name 'a~b'
  same aenv-build --target absent
}

@test "a failed step shows its output, and a build ends with its client" {
  serve
  dockerfile 'RUN echo last words; exit 3'
  run -1 --separate-stderr remote aenv-build --name app
  assert_equal "$stderr" $'aenv-build: | last words\naenv-build: Dockerfile line 2: RUN echo last words; exit 3: exit status 3'
  dockerfile "RUN $GATE"
  "${REMOTE[@]}" aenv-build --name app --verbose 2>log 3>&- &
  wait_at_gate $! log
  kill -KILL $!
  wait_for 10 no_vms
  fails 3 "no image or snapshot" aenv-store inspect app
}
