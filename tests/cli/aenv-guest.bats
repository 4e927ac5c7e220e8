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
    'RUN touch /bin/kmod' 'RUN test ! -e /lib/modules && stat -c %Y /usr/lib >>/seen' \
    'RUN modprobe tun && cd /lib/modules/$(uname -r) && echo mine >build && touch modules.dep' \
    'RUN modprobe dummy && grep mine /lib/modules/*/build' 'RUN rm /lib/modules/*/build' 'RUN rm /lib/modules/*/modules.dep' \
    'RUN find /usr/lib -mindepth 1 | sed "s/$(uname -r)/VERSION/" >>/seen'
  aenv-build -q --name built .
  assert_equal "$(file_of built /seen | xargs)" \
    "978307200 978307200 /usr/lib/modules /usr/lib/modules/VERSION"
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

@test "podman's note of the boot ID follows a clone, and a boot clears it and old PID files" {
  local note=/run/user/1000/libpod/tmp/alive id=/proc/sys/kernel/random/boot_id
  aenv-vm start box --name a
  guest a "mkdir -p /usr/bin ${note%/*}; touch /usr/bin/podman; cat $id >$note; echo 7 | tee /run/user/1000/old.pid >/run/kept"
  aenv-snap create a --name saved
  succeeds aenv run saved -- cat $note $id
  assert_equal "${lines[0]}" "${lines[1]}"
  assert_differs "${lines[0]}" "$(guest a "cat $id")"
  aenv run saved --cold -- test ! -e $note -a -e /run/user/1000/old.pid -a ! -s /run/user/1000/old.pid -a -s /run/kept
}

@test "a command's secrets are its own, and go when it ends" {
  aenv-vm start box --name a
  export TOKEN=s3cret-value
  aenv-vm exec a --secret id=token,env=TOKEN -u 1000 -- sh -ec 'test "$(stat -c %a:%u /run/secrets/token)" = 400:1000'
  aenv-vm exec a -d --secret id=token,env=TOKEN -- sh -ec 'mkdir /shared; mount -t tmpfs shared /shared; mkfifo /go
    (set +e; cat /go; cat /run/secrets/token >/shared/later; touch /shared/done) & wc -c </run/secrets/token >/shared/size; exec sleep 600'
  wait_for 20 guest a 'grep -x 12 /shared/size'
  wait_for 20 guest a 'pidof sleep'
  guest a 'test ! -e /run/secrets/token; kill $(pidof sleep)'
  wait_for 20 guest a 'test ! -e /run/secrets'
  guest a 'echo >/go'
  wait_for 20 guest a 'test -e /shared/done'
  guest a 'test -e /shared/later -a ! -s /shared/later'
}

@test "commands, copies and later drives are inside the init's system, which ends the VM when it ends" {
  aenv-vm start box --name setup
  guest setup 'printf "%s\n" "::sysinit:/bin/mount -t tmpfs own /mnt" "::respawn:/bin/sleep 1000" >/etc/inittab; mkdir -p /mnt'
  aenv-snap create setup --name prepared
  aenv-vm start prepared --cold --name a --init init
  assert_equal "$(guest a 'cat /proc/1/comm')" init
  wait_for 20 guest a 'pidof sleep'
  echo hello >file
  aenv-vm cp file a:/mnt/file
  guest a 'grep -q "^own /mnt" /proc/mounts; grep -q hello /mnt/file'

  aenv-vm exec a -d -- sh -c 'echo $$ >/pid; exec sleep 600'
  wait_for 20 guest a 'test -s /pid'
  assert_equal "$(aenv-vm ps a --json | jq '.[-1].pid')" "$(guest a 'cat /pid')"

  aenv-fork a --name b --drive box:/data
  guest b 'test -e /proc/1/root/data/etc/passwd; grep -qx b /etc/hostname; ip link add name br0 type bridge'
  assert_differs "$(guest b 'cat /proc/sys/kernel/random/boot_id')" "$(guest a 'cat /proc/sys/kernel/random/boot_id')"

  # The init may kill the command before it has exited.
  guest a poweroff || true
  wait_for 60 state_is a failed
  assert_contains "$(cat "$AENV_STATE_DIR/vms/$(field a .id)/console.log")" "the init init powered off"
}

@test "an init that is missing or exits is named in one line, and leaves no VM" {
  fails 1 "the image has no /lib/systemd/systemd" aenv-vm start box --init systemd
  fails 1 "'/absent' failed: it cannot run: No such file" aenv-vm start box --init /absent
  fails 1 "'/bin/pwd' failed: it exited with status 0; its last output was: /" aenv-vm start box --init /bin/pwd
  no_vms
}
