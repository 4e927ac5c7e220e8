#!/usr/bin/env bats
# The Debian package. scripts/clean-root installs it for real.
load ../lib/helpers

unpack() {
  dpkg-deb --raw-extract "$("$ROOT/scripts/make-deb")" root
}

setup_file() {
  needs dpkg-deb dpkg-shlibdeps
  seed_state unpack
  export PACKAGE=$BATS_FILE_TMPDIR/work/root
}

@test "the package has every command with its page and completions, and runs a guest" {
  local program
  for program in "$BUILD"/bin/*; do
    program=${program##*/}
    [[ -x $PACKAGE/usr/bin/$program && -s $PACKAGE/usr/share/man/man1/$program.1.gz ]]
  done
  ls "$PACKAGE"/usr/share/{bash-completion/completions/aenv-vm,zsh/vendor-completions/_aenv,fish/vendor_completions.d/aenv.fish}
  (cd "$PACKAGE" && md5sum --check --quiet DEBIAN/md5sums)
  grep -q '^Depends: .*libext2fs2.*qemu-system-x86' "$PACKAGE/DEBIAN/control"
  needs_kernel
  succeeds "$PACKAGE/usr/bin/aenv" run "oci:$(busybox_image)" --memory 128M -- echo packed
  assert_equal "$output" packed
}

@test "systemd accepts its units" {
  needs systemd-analyze
  cp "$PACKAGE"/usr/lib/systemd/system/* .
  sed -i "s|^ExecStart=|&$PACKAGE/usr/bin/|" ./*.service
  succeeds systemd-analyze verify --man=no aenv-{api,gateway,gc}.service aenv-gc.timer
}

@test "udev's rule keeps the host from probing a device of that name, and no other" {
  needs udevadm
  ((EUID == 0)) && unshare --mount true || skip "this needs root, with mount namespaces"
  local name
  for name in ublkb0 loop0; do
    mkdir -p "sys/devices/virtual/block/$name" sys/class/block
    ln -s ../../../../class/block "sys/devices/virtual/block/$name/subsystem"
    echo DEVTYPE=disk >"sys/devices/virtual/block/$name/uevent"
    # shellcheck disable=SC2016
    unshare --mount sh -ec 'mount --bind sys /sys; mount -t tmpfs none /run; mount --bind "$1" /lib/udev/rules.d
      SYSTEMD_DEVICE_VERIFY_SYSFS=0 udevadm test "/sys/devices/virtual/block/$0"' "$name" "$PACKAGE/usr/lib/udev/rules.d" &>"$name.log"
  done
  grep -xE ' *'UDEV_DISABLE_PERSISTENT_STORAGE_RULES_FLAG=1 ublkb0.log
  refute grep -E 'aenv.rules:[0-9]|PERSISTENT' loop0.log
}
