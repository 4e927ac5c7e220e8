#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm
load ../lib/build

@test "modules load on demand in clones and after a cold boot, and not before" {
  aenv-vm start box --name a
  guest a '! grep -q /dev/aenv/modules /proc/mounts && ! grep -q overlay /proc/filesystems'
  local use='mkdir -p /o/lower /o/upper /o/work /o/all
    mount -t overlay o -o lowerdir=/o/lower,upperdir=/o/upper,workdir=/o/work /o/all
    truncate -s 1M /o/disk; losetup /dev/loop0 /o/disk
    ip link add name br0 type bridge
    test ! -e /lib/modules; cut -d" " -f1 /proc/modules | grep -xE "overlay|loop|bridge|llc" | sort | xargs'
  aenv-snap create a --name saved
  aenv-vm start saved --name clone
  assert_equal "$(guest clone "$use")" "bridge llc loop overlay"
  aenv-vm start saved --name cold --cold
  assert_equal "$(guest cold "$use")" "bridge llc loop overlay"

  aenv-vm exec a -u 1000 -- sh -c 'exec 3<>/dev/fuse 4<>/dev/net/tun'
  guest a '/dev/aenv/modprobe dummy numdummies=2; ip link show dummy1; /dev/aenv/modprobe ext4'
  guest a 'modprobe br_netfilter; test -e /proc/sys/net/bridge/bridge-nf-call-iptables'
  run -1 --separate-stderr guest a '/dev/aenv/modprobe no-such'
  assert_equal "$stderr" "modprobe: the guest's kernel has no module 'no-such'"
}

@test "a build's steps load modules, and its layers show no trace of them" {
  dockerfile 'RUN mkdir /usr/lib && rm -rf /lib && ln -s usr/lib /lib && touch -t 200101010000 /usr/lib' \
    'RUN ip link add name br0 type bridge && modprobe veth && grep -q ^veth /proc/modules && stat -c %Y /usr/lib >/seen' \
    'RUN test ! -e /lib/modules && stat -c %Y /usr/lib >>/seen' \
    'RUN modprobe tun && echo mine >/lib/modules/$(uname -r)/build && cp /lib/modules/*/build /kept' \
    'RUN find /usr/lib -mindepth 1 | sed "s/$(uname -r)/VERSION/" >>/seen'
  aenv-build -q --name built .
  assert_equal "$(file_of built /seen | xargs)" \
    "978307200 978307200 /usr/lib/modules /usr/lib/modules/VERSION /usr/lib/modules/VERSION/build"
}

@test "a kernel that has no disk of modules still boots" {
  local bundled=$BUILD/libexec/aenv/kernel id file listing=
  for file in vmlinux $(jq -r '.modules[] | "modules/\(.).ko"' "$bundled/kernel.json"); do
    listing+="$(basename "$file" .ko) $(sha256sum <"$bundled/$file" | cut -d' ' -f1)"$'\n'
  done
  id=$(printf %s "$listing" | sha256sum | cut -d' ' -f1)
  mkdir -p "$AENV_STATE_DIR/kernels/$id"
  cp -r "$bundled"/{vmlinux,modules} "$AENV_STATE_DIR/kernels/$id"
  jq "del(.module_disk) | .id = \"sha256:$id\"" "$bundled/kernel.json" >"$AENV_STATE_DIR/kernels/$id/kernel.json"
  succeeds env AENV_KERNEL="$id" aenv run box -- sh -c 'test ! -e /dev/aenv/modprobe && echo booted'
  assert_equal "$output" booted
}

@test "a guest has the files, limits and cgroups of a whole machine" {
  aenv-vm start box --name first
  aenv-fork first --name second
  assert_equal "$(guest first 'cat /etc/hostname') $(guest second 'cat /etc/hostname')" "first second"
  guest second 'cd /proc/sys
    test $(cat vm/overcommit_memory) = 1
    test $(cat vm/max_map_count) -ge 262144
    test $(cat fs/inotify/max_user_watches) -ge 65536
    test $(ulimit -u) -ge 30000
    mkdir /sys/fs/cgroup/job; cd /sys/fs/cgroup/job; ls memory.max pids.max cpu.max
    grep -q " / / .* shared:" /proc/self/mountinfo'
}

@test "podman's note of the boot ID follows a clone, and goes at a boot" {
  local note=/run/user/1000/libpod/tmp/alive id=/proc/sys/kernel/random/boot_id
  aenv-vm start box --name a
  guest a "mkdir -p /usr/bin ${note%/*}; touch /usr/bin/podman; cat $id >$note"
  aenv-snap create a --name saved
  succeeds aenv run saved -- cat $note $id
  assert_equal "${lines[0]}" "${lines[1]}"
  assert_differs "${lines[0]}" "$(guest a "cat $id")"
  aenv run saved --cold -- test ! -e $note
}
