# shellcheck shell=bash disable=SC2016,SC2154
# For tests against tests/tools/fake-firecracker, whose guest knows poke, peek, put, get and hold. The commands
# run in a mount namespace in which the host seems to have KVM.

setup() {
  common_setup
  needs_kernel
  needs_fuse
  needs qemu-system-x86_64
  needs_shared reference/firecracker-api.yaml
  if ((EUID != 0)) || ! unshare --mount true; then skip "this needs root, with mount namespaces"; fi
  FAKE=$PWD/fake/lib
  mkdir -p fake/{bin,lib} dev/net modules
  cp "$BUILD/tests/tools/fake-firecracker" "$SHARED"/reference/firecracker-{api.yaml,transcript.jsonl} "$FAKE"
  use_version 1.16.1
  chmod -R a+rX fake
  PATH=$PWD/fake/bin:$PATH
  export AENV_MEMORY=128M

  printf 'vendor_id : TestVendor\nflags : svm sse2 avx\n' >cpuinfo
  cp -a /dev/{null,urandom,fuse} dev
  cp -a /dev/null dev/kvm
  if [[ -e /dev/net/tun ]]; then cp -a /dev/net/tun dev/net; fi
  background unshare --mount sh -ec 'mount --bind cpuinfo /proc/cpuinfo; mount --bind modules /sys/module
    mount -t tmpfs none /dev; cp -a dev/. /dev; : >ready; exec sleep infinity'
  HOST=$!
  wait_for 10 test -e ready
}

teardown() {
  if [[ -n ${HOST-} ]]; then stop_state "$AENV_STATE_DIR" nsenter --target "$HOST" --mount; fi
  common_teardown
}

use_version() {
  echo "$1" >"$FAKE/version"
  rm -f fake/bin/firecracker
  printf '#!/bin/bash\n# %s\nexec %q %q "$@"\n' "$1" "$FAKE/fake-firecracker" "$FAKE" >fake/bin/firecracker
  chmod a+rx fake/bin/firecracker "$FAKE/version"
}

fault() {
  echo "$*" >"$FAKE/fault"
  chmod a+r "$FAKE/fault"
}

on_host() { nsenter --target "$HOST" --mount "$@"; }
start() { on_host aenv-vm start "$@"; }
fork() { on_host aenv-fork "$@"; }
ask() { aenv-vm exec "$1" -- "${@:2}"; }
field() { aenv-vm inspect "$1" | jq -r "$2"; }
