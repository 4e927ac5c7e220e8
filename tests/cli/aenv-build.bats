#!/usr/bin/env bats
# shellcheck disable=SC2016,SC1003
# The service, the cache, names and failures. Each test starts with "web", built from the files in its folder.

load ../lib/helpers
load ../lib/vm
load ../lib/build
load ../lib/images
load ../lib/registry

WEB=(--name web --start-cmd 'httpd -p 8000 -h /srv' --ready-port 8000)

build_web() {
  boot_box
  mkdir site
  echo one >site/index.html
  cat >Dockerfile <<'END'
FROM box AS tool
RUN cat /proc/sys/kernel/random/uuid >/stamp
FROM box
COPY --from=tool /stamp /
COPY site /srv
ARG WORD=hello
ENV GREETING="$WORD there"
USER user
WORKDIR /work
END
  aenv-build "${WEB[@]}" --image web-disk
}

setup_file() {
  needs_kernel
  needs qemu-system-x86_64 busybox jq
  seed_state build_web
}

setup() {
  common_setup
  choose_machine
  cp -R "$BATS_FILE_TMPDIR/work/." .
  first=$(id_of web)
}

@test "a clone wakes with the service up, and with ENV, USER and WORKDIR as its defaults" {
  succeeds aenv run web -- sh -c 'wget -qO- http://127.0.0.1:8000/; echo "$GREETING, $(id -un) in $PWD$WORD"; touch x'
  assert_equal "$output" $'one\nhello there, user in /work'
  assert_contains "$(aenv-lsmt blame web --path /srv/index.html)" 'COPY site /srv'
  assert_disk_is_sound web
}

@test "a rebuild from a fresh checkout boots no VM, even after gc and however the file was saved" {
  log_boots
  aenv-store rm box web-disk >/dev/null
  aenv-pull "oci:$(busybox_image)" --name box
  aenv-store gc --older-than 0
  builds CCCCC "${WEB[@]}" --max-age 1d
  assert_json '.id == $first and (.name_moved | not)' --arg first "$first"
  sed -i -E '1s/^/\xef\xbb\xbf# note\r\n/; s/^[A-Z]+ /\L&\\\r\n  # why\r\n/; s/$/\r/' Dockerfile
  succeeds aenv-build "${WEB[@]}"
  assert_equal "$output" "$first"
  succeeds aenv-build "${WEB[@]}" --quiet
  assert_empty "$output"
  assert_boots 0
  fails 3 'web~1' aenv-store inspect web~1
}

@test "a changed file repeats its step and those after it, and a rollback lasts" {
  log_boots
  # Neither its size nor its time gives it away.
  cp -p site/index.html old && echo two >site/index.html && touch -r old site/index.html
  builds CCRRR "${WEB[@]}"
  assert_boots 2
  assert_equal "$(file_of web /srv/index.html) $(file_of web~1 /srv/index.html)" 'two one'

  succeeds aenv-store rollback web
  assert_equal "$output" "$first"
  aenv-store gc --older-than 0
  run -0 aenv-build "${WEB[@]}"
  assert_contains "$output" "the version that was rolled back, so 'web' stays"
  assert_equal "$(id_of web)" "$first"
  assert_boots 2
}

@test "--no-cache and --max-age run a step again, and so does a new --build-arg" {
  step=(--target tool --no-snapshot --name tool)
  builds C "${step[@]}"
  builds R "${step[@]}" --no-cache
  builds R "${step[@]}" --max-age 1ms --keep 2
  assert_equal "$(for name in tool tool~1 tool~2; do file_of $name /stamp; done | sort -u | wc -l)" 3
  sed -i '1a ARG V' Dockerfile
  builds C "${step[@]}"
  V=1 builds R "${step[@]}" --build-arg V
}

@test "--keep spares that many versions from gc" {
  dockerfile 'ARG V' 'ENV V=$V'
  for version in 1 2 3 4; do ids[version]=$(aenv-build --name n --keep 2 --no-snapshot --build-arg V=$version); done
  aenv-store gc --older-than 0
  fails 3 "${ids[1]}" aenv-store inspect "${ids[1]}"
  assert_equal "$(aenv-store rollback n) $(aenv-store rollback n)" "${ids[3]} ${ids[2]}"
  fails 3 'no earlier version' aenv-store rollback n
}

@test "a failed step shows its line and the end of its output, and leaves the name and no VM" {
  dockerfile 'RUN seq 100; printf "\033[31mred\033[0m\033]0;title\a\n" >&2; exit 7'
  run -1 --separate-stderr aenv-build "${WEB[@]}" --quiet
  assert_empty "$output"
  assert_equal "${#stderr_lines[@]} ${stderr_lines[0]}" '21 aenv-build: | 82'
  assert_contains "${stderr_lines[19]}" '| red'
  [[ $stderr != *$'\e'* && ${stderr_lines[20]} == 'aenv-build: Dockerfile line 2: RUN seq 100;'*': exit status 7' ]]
  assert_equal "$(id_of web)" "$first"
  no_vms
}

@test "--keep-failed leaves a VM as the step left it" {
  echo 'RUN echo half >done && false' >>Dockerfile
  run -1 aenv-build "${WEB[@]}" --keep-failed
  vm=$(aenv-vm ls -q --filter label=aenv-build=web)
  assert_contains "$output" "aenv-vm shell $vm"
  aenv-store gc --older-than 0
  assert_equal "$(guest "$vm" 'echo $(cat done) $WORD $(id -un)')" 'half hello user'
}

@test "a service that dies or is never ready leaves the name" {
  run -1 aenv-build --name web --start-cmd 'echo no such port >&2; exit 3' --ready-port 1
  assert_contains "$output" '| no such port'
  assert_contains "$output" 'the start command ended with exit status 3'
  no_vms
  echo 'HEALTHCHECK CMD echo still cold; false' >>Dockerfile
  echo 'CMD ["sleep", "1234"]' >>Dockerfile
  run -1 aenv-build --name web --start-entrypoint --ready-timeout 5s --keep-failed
  assert_contains "$output" '| still cold'
  assert_contains "$output" 'not ready after 5 s'
  assert_contains "$(guest "$(aenv-vm ls -q)" ps)" 'sleep 1234'
  assert_equal "$(id_of web)" "$first"
}

@test "overlapping builds of one name take turns, and gc beside them takes nothing" {
  log_boots
  # No name keeps the first stage's new layer while the second is built.
  sed -i '1a ARG NEW=1' Dockerfile
  echo "RUN --mount=from=tool,source=/stamp,target=/s cp /s stamp" >>Dockerfile
  printf '%s\n' 'USER root' "RUN $GATE" >>Dockerfile
  aenv-build "${WEB[@]}" --verbose >first.id 2>log 3>&- &
  one=$!
  wait_at_gate $! log
  aenv-build "${WEB[@]}" >second.id 3>&- &
  two=$!
  fails 75 "another build of 'web' is still running" aenv-build "${WEB[@]}" --timeout 100ms
  assert_equal "$(id_of web)" "$first"
  aenv-store gc --older-than 0 --max-size 0
  open_gate
  until process_gone $one && process_gone $two; do
    aenv-store gc --older-than 0 >/dev/null
    sleep 0.1
  done
  assert_status 0 $one
  assert_status 0 $two
  assert_equal "$(cat first.id) $(cat second.id) $(id_of web~1)" "$(id_of web) $(id_of web) $first"
  assert_boots 3
  assert_equal "$(file_of web /work/stamp)" "$(file_of web /stamp)"
  succeeds aenv-store fsck
}

@test "a build that is killed or runs out of time leaves no VM, and keeps the steps that it finished" {
  dockerfile 'RUN touch /a' "RUN $GATE"
  aenv-build "${WEB[@]}" --verbose 2>log 3>&- &
  wait_at_gate $! log
  kill -KILL $!
  wait_for 30 no_vms
  run -1 aenv-build "${WEB[@]}" --verbose --timeout 2s
  assert_contains "$output" '[1/3] RUN touch /a (cached)'
  assert_contains "$output" 'the build ran out of time'
  assert_equal "$(id_of web)" "$first"
  no_vms
}

@test "a secret is in no file of the state directory, and in no output" {
  export TOKEN=token-$RANDOM$RANDOM-of-a-variable
  echo "key-$RANDOM$RANDOM-of-a-file" >../key
  secrets=(--secret 'id=token,env=TOKEN' --secret 'id=key,src=../key')
  dockerfile 'RUN --mount=type=secret,id=key --mount=type=secret,id=token,env=T \' \
    'echo "$T" | cat - /run/secrets/key | tee /dev/stderr | md5sum >/sum' \
    'RUN test ! -e /run/secrets && test -z "$T"'
  # What the service holds shows that the search reaches into memory.
  run -0 aenv-build "${secrets[@]}" --name s --verbose --start-cmd 'held=$(echo in-memory-$((6 * 7))); sleep 999; :'
  assert_equal "$(grep -c '| \*\*\*$' <<<"$output")" 2
  assert_equal "$(file_of s /sum)" "$(echo "$TOKEN" | cat - ../key | md5sum)"
  aenv-ublkd stop
  grep -rqF in-memory-42 "$AENV_STATE_DIR/layers"
  run -1 grep -rlF -e "$TOKEN" -f ../key "$AENV_STATE_DIR"
  TOKEN=another-token-altogether builds CC "${secrets[@]}" --no-snapshot
}

@test "a step that stores a secret fails, unless that is meant" {
  echo "key-$RANDOM$RANDOM-of-a-file" >key
  dockerfile 'COPY . /app'
  run -1 aenv-build --secret id=key,src=key --keep-failed
  assert_contains "$output" "COPY . /app: it wrote the secret 'key' to the disk"
  guest "$(aenv-vm ls -q)" 'test ! -e /app'
  run -1 grep -rlF -f key "$AENV_STATE_DIR"
  builds R --secret id=key,src=key,store --no-snapshot
}

@test "a secret that a step writes and then removes is in no layer" {
  export TOKEN=token-$RANDOM$RANDOM-of-a-variable
  # So many scattered blocks that the guest takes a while to discard them.
  dockerfile 'RUN --mount=type=secret,id=TOKEN for i in $(seq 200); do echo >/$i; echo $i >/$i.x; done; \' \
    'cp /run/secrets/TOKEN /.npmrc && sync && rm /*.x /.npmrc'
  builds R --secret id=TOKEN --no-snapshot
  run -1 grep -rlF "$TOKEN" "$AENV_STATE_DIR"
}

@test "a template gives the machine, drives and network policy" {
  cat >aenv.yaml <<'END'
name: shaped
from: web-disk
steps:
  - env: {V: 3.10}
memory: 192M
disk-size: 100G
drives:
  - {from: box, path: /mnt/box, read-only: true}
network: {allow: [good.test]}
start-cmd: echo $V >up
ready-cmd: [test, -s, up]
END
  builds R
  succeeds aenv-store inspect shaped
  assert_json '[.. | .memory_bytes? // empty] == [192 * 1048576] and [.. | .allow? // empty] == [["good.test"]]'
  succeeds aenv run shaped -- sh -c 'cat up; ls /mnt/box/etc/group; df -m / | awk "END { print (\$2 > 95000) }"'
  assert_equal "$output" $'3.10\n/mnt/box/etc/group\n1'
  builds C
}

@test "--pull notices a moved tag, and nothing else asks the registry" {
  needs docker-registry skopeo curl
  needs_private_network
  export AENV_PLAIN_HTTP_REGISTRIES=$REGISTRY
  start_registry
  publish_base() {
    layer "$1.tar" "f $1"
    make_layout "$1" "$1.tar"
    publish "oci:$1:latest" base:stable
  }
  publish_base monday
  echo "FROM $REGISTRY/base:stable" >Dockerfile
  in_network aenv-build --name n --no-snapshot
  builds '' --name n --no-snapshot --pull
  assert_json '.name_moved | not'
  publish_base tuesday
  aenv-store gc --older-than 0
  new_requests >/dev/null
  builds '' --name n --no-snapshot
  prints_nothing new_requests
  assert_equal "$(aenv-lsmt ls -q n --path /monday)" /monday
  builds '' --name n --no-snapshot --pull
  aenv-lsmt ls n --path /tuesday
}

@test "the result can be pushed, and is a base on another host" {
  needs docker-registry skopeo
  needs_private_network
  export AENV_PLAIN_HTTP_REGISTRIES=$REGISTRY
  start_registry
  stamp=$(file_of web /stamp)
  in_network aenv-push web-disk "docker://$REGISTRY/web:disk"
  in_network aenv-push web "docker://$REGISTRY/web:ready"
  succeeds in_network skopeo inspect --tls-verify=false --config "docker://$REGISTRY/web:disk"
  assert_json '.config | .User == "user" and .WorkingDir == "/work" and .Env[-1] == "GREETING=hello there"'
  assert_json '.history[-1].created_by == "WORKDIR /work"'

  AENV_STATE_DIR=$(other_state other)
  printf '%s\n' "FROM $REGISTRY/web:ready" "COPY --from=$REGISTRY/web:disk /stamp ." \
    'RUN echo $GREETING >>/work/said' >Dockerfile
  builds RR --name n --no-snapshot
  assert_equal "$(in_network aenv-lsmt get n --path /work/stamp)" "$stamp"
  assert_equal "$(in_network aenv-lsmt get n --path /work/said)" 'hello there'
}

@test "a mistake is reported before anything runs" {
  log_boots
  dockerfile 'RUN true' '' 'RUN --mount=type=ssh true'
  fails 4 'Dockerfile line 4: --mount: type=ssh is not supported' aenv-build
  dockerfile 'RUN true' 'COPY missing /'
  fails 3 "Dockerfile line 3: 'missing' is not in the context" aenv-build
  fails 2 "'box' is also the name of the result" aenv-build --name box
  fails 2 'add --name' aenv-build --keep 2
  fails 2 'write -f Dockerfile' aenv-build Dockerfile
  fails 3 'site has no Dockerfile' aenv-build site
  fails 3 'UNSET is not set' aenv-build --secret id=a,env=UNSET
  fails 4 'stdin line 1: unknown instruction' aenv-build -f - <<<'FORM box'
  printf 'from: box\nstart-cdm: x\n' >t.yml
  fails 4 "t.yml line 2: unknown key 'start-cdm'" aenv-build -f t.yml
  assert_boots 0
}
