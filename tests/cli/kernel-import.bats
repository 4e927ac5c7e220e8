#!/usr/bin/env bats
load ../lib/helpers

# pack_deb TREE FILE
pack_deb() {
  mkdir -p "$1/DEBIAN"
  printf 'Package: part\nVersion: 1\nArchitecture: amd64\nMaintainer: aenv\nDescription: part\n' >"$1/DEBIAN/control"
  dpkg-deb --root-owner-group -Zzstd -z1 --build "$1" "$2" >/dev/null
}

# pack_rpm TREE NAME: makes NAME.rpm.
pack_rpm() {
  printf '%s\n' "Name: $2" 'Version: 1' 'Release: 1' 'Summary: part' 'License: GPL-2.0-only' 'AutoReqProv: no' %description %install \
    "cp -a $PWD/$1/. %{buildroot}" %files /lib >spec
  rpmbuild --quiet -bb spec --define "_topdir $PWD/rpm" --define "_rpmdir $PWD" --define "_rpmfilename $2.rpm" \
    --define '_binary_payload w1.zstdio' --define '__os_install_post %{nil}' --define '_build_id_links none'
}

setup_file() {
  export TREE=$BATS_FILE_TMPDIR/tree PACKAGE=
  unpack_kernel "$TREE" || return 0
  # Importing takes time for each module, so the tests begin from a package that has only some of them.
  find "$TREE" -name '*.ko*' -regextype egrep ! -regex '.*/(.*virtio.*|.*failover|vsock|crc.*|ext4|jbd2|mbcache|loop|overlay)\.ko[^/]*' -delete
  find "$TREE" -type d -empty -delete
  PACKAGE=$BATS_FILE_TMPDIR/whole.deb
  pack_deb "$TREE" "$PACKAGE"
}

setup() {
  common_setup
  [[ $PACKAGE ]] || skip "Debian's kernel has not been fetched; run scripts/fetch-kernel"
  IMPORT=$BUILD/libexec/aenv/aenv-kernel-import
  VMLINUZ=$(echo "$TREE"/boot/vmlinuz-*)
}

@test "a package gives the ELF kernel, the modules for a boot with dependencies first, and a sound disk of all modules" {
  succeeds "$IMPORT" "$PACKAGE" --output kernel
  assert_equal "$(jq -r .id kernel/kernel.json)" "sha256:$output"
  assert_equal "$(jq -r .version kernel/kernel.json)" "${VMLINUZ##*vmlinuz-}"
  assert_equal "$(head -c 4 kernel/vmlinux kernel/modules/virtio_blk.ko -q)" $'\x7fELF\x7fELF'
  output=$(jq .modules kernel/kernel.json)
  assert_json 'index("failover") < index("net_failover") and index("net_failover") < index("virtio_net")'
  assert_json 'index("virtio_mmio") and index("vsock") and length < 16'

  needs e2fsck debugfs
  aenv-lsmt cat kernel/modules.lsmt -o modules.raw
  e2fsck -fn modules.raw
  mkdir unpacked
  debugfs -R 'rdump /kernel unpacked' modules.raw
  diff -r unpacked/kernel "$(find "$TREE" -type d -path "*/modules/*" -name kernel -prune)"
}

@test "every form of one kernel has one ID" {
  local id
  id=$("$IMPORT" "$TREE" --output kernel)
  assert_equal "$("$IMPORT" "$VMLINUZ" --modules "$TREE")" "$id"
  assert_equal "$("$IMPORT" kernel/vmlinux --modules "$TREE")" "$id"
  zstd -q -1 kernel/vmlinux -o compressed
  assert_equal "$("$IMPORT" compressed --modules "$PACKAGE")" "$id"
}

@test "a kernel that is split as Ubuntu, Fedora or a host has it is put together" {
  needs rpmbuild
  local id version=${VMLINUZ##*vmlinuz-} modules
  "$IMPORT" "$TREE" --output kernel
  mkdir -p {image/boot,{ubuntu,core,fedora}/lib/modules/"$version"/kernel}
  cp "$VMLINUZ" image/boot
  cp "$VMLINUZ" "core/lib/modules/$version/vmlinuz"
  echo unified >"core/lib/modules/$version/vmlinuz-virt.efi"
  zstd --quiet kernel/modules/* --output-dir-flat "ubuntu/lib/modules/$version/kernel"
  cp kernel/modules/* "fedora/lib/modules/$version/kernel"
  xz -0 "fedora/lib/modules/$version/kernel"/*

  pack_deb image linux-image.deb
  pack_deb ubuntu linux-modules.deb
  id=$("$IMPORT" linux-modules.deb linux-image.deb)
  diff -r kernel/modules "$AENV_STATE_DIR/kernels/$id/modules"
  fails 4 "add the package that does" "$IMPORT" linux-modules.deb
  pack_rpm core kernel-core
  pack_rpm fedora kernel-modules-core
  id=$("$IMPORT" kernel-core.rpm kernel-modules-core.rpm)
  diff -r kernel/modules "$AENV_STATE_DIR/kernels/$id/modules"
  head -c 1000000 kernel-core.rpm >cut.rpm
  fails 4 "cut.rpm: it cannot be unpacked" "$IMPORT" cut.rpm kernel-modules-core.rpm
  # Installed, Fedora's is both in /boot and beside its modules.
  modules=fedora/lib/modules/$version
  cp "$VMLINUZ" "$modules/vmlinuz"
  assert_equal "$("$IMPORT" "$VMLINUZ" "$modules")" "$id"
}

@test "the build takes the running kernel if it can fetch none, and fails with the remedy if it has none" {
  ((EUID == 0)) && unshare --mount true || skip "this needs root, with mount namespaces"
  local version=${VMLINUZ##*vmlinuz-}
  mkdir -p tools usr/lib/modules
  printf '#!/bin/sh\necho %s\n' "$version" >tools/uname
  printf '#!/bin/sh\nexit 100\n' | tee tools/apt-get tools/apt-cache >tools/dnf
  chmod +x tools/*
  bundle() { XDG_CACHE_HOME=$PWD/cache PATH=$PWD/tools:$PATH "$@" "$ROOT/scripts/bundle-kernel" "$IMPORT" kernel ''; }
  run -1 bundle env
  assert_contains "$output" "make KERNEL="
  [[ ! -e kernel ]]

  cp -al "$(find "$TREE" -type d -path "*/modules/$version")" usr/lib/modules
  # shellcheck disable=SC2016
  run -0 bundle unshare --mount sh -ec 'mount --bind "$0/boot" /boot
    mount -t overlay overlay -o "lowerdir=$PWD/usr/lib:/usr/lib" /usr/lib; exec "$@"' "$TREE"
  assert_equal "$(jq -r .id kernel/kernel.json)" "sha256:$("$IMPORT" "$TREE")"
}

@test "importing again mends a kernel, and names it" {
  local id
  id=$("$IMPORT" "$TREE")
  truncate -s -1 "$AENV_STATE_DIR/kernels/$id/modules.lsmt"
  run -4 aenv-store fsck
  assert_contains "$output" "its modules are damaged"
  rm "$AENV_STATE_DIR/kernels/$id/vmlinux"
  succeeds "$IMPORT" "$TREE" --name debian/cloud
  [[ -s $AENV_STATE_DIR/kernels/$id/vmlinux ]]
  assert_equal "$(cat "$AENV_STATE_DIR"/kernels/{default,names/debian%2[fF]cloud})" "sha256:$id"$'\n'"sha256:$id"
}

@test "a kernel or name that cannot be read spoils no other" {
  needs_kernel
  local good bad kernels=$AENV_STATE_DIR/kernels
  good=$("$IMPORT" "$TREE" --name good)
  { cat "$kernels/$good/vmlinux" && echo other; } >other
  bad=$("$IMPORT" other --modules "$kernels/$good/modules" --name bad)
  : >"$kernels/$bad/kernel.json"
  echo garbage >"$kernels/names/torn"
  run -4 --separate-stderr aenv-vm kernel ls --json
  assert_contains "$stderr" "$bad/kernel.json"
  assert_contains "$stderr" names/torn
  assert_json "any(.id == \"$good\" and .names == [\"good\"]) and all(.id != \"$bad\" and (.default | not))"
  run env AENV_KERNEL=good aenv doctor
  grep -E "^best +kernel" <<<"$output"
  run env AENV_KERNEL=bad aenv doctor
  assert_contains "$output" "import that kernel again"
  fails 4 "2 problems" aenv-store fsck
}

@test "what could not boot a guest is refused, and nothing is published" {
  fails 4 "no virtio_mmio driver built in; give its modules with --modules" "$IMPORT" "$VMLINUZ"
  [[ $stderr == "aenv-vm: "* ]]
  head -c 3000000 "$PACKAGE" >cut.deb
  fails 4 "cut.deb: it cannot be unpacked" "$IMPORT" cut.deb
  head -c 3000000 "$VMLINUZ" >cut.img
  fails 4 "cut.img: the file is cut short" "$IMPORT" cut.img
  fails 4 "not a Linux kernel" "$IMPORT" /bin/true
  fails 4 "not an x86-64 Linux kernel" "$IMPORT" /dev/null
  fails 4 "holds no vmlinuz" "$IMPORT" "$TREE/usr/share"
  fails 3 "absent.deb" "$IMPORT" absent.deb
  cp -al "$TREE" partial
  find partial -name 'failover.ko*' -delete
  fails 4 "net_failover needs failover, which is missing" "$IMPORT" partial
  cp /bin/true partial/boot/vmlinuz-other
  fails 2 "several kernels" "$IMPORT" partial
  refute compgen -G "$AENV_STATE_DIR/kernels/*"
}
