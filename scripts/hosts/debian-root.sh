# shellcheck shell=bash disable=SC2016
# New roots of Debian, for proving that nothing but this project's own steps is needed. Source it as root.

PATH=$PATH:/usr/sbin:/sbin
checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}
# shellcheck source=scripts/apt.sh
source "$checkout/scripts/apt.sh"

# bootstrap SUITE ROOT ARCHIVE
bootstrap() {
  local mirror log
  mirror=$(debian_mirror)
  log=$(unshare --mount debootstrap --variant=minbase --include=ca-certificates,ccache,git,make "$1" "$2" ${mirror:+"$mirror"}) ||
    { echo "debootstrap failed: $(tail -n 3 <<<"$log")" >&2 && return 1; }
  # Debian's installer adds this suite too. It has Debian 12's guest kernel.
  mirror=$(debian_mirror Debian-Security)
  [[ -z $mirror ]] || echo "deb $mirror $1-security main" >>"$2/etc/apt/sources.list"
  rm -f "$2"/var/lib/apt/lists/*_*
  mkdir -p "${3%/*}"
  tar --create --file "$3.new" --directory "$2" --exclude '*.deb' .
  mv "$3.new" "$3"
}

# make_root 12|13 ROOT: it starts with git, make and ca-certificates. It also gets ccache, which only saves time, the
# micromamba in PATH, if there is one, and in /srv the main job with its image.
make_root() {
  local -A suites=([12]=bookworm [13]=trixie)
  local root=$2 base=$cache/aenv/debian-$1.tar
  [[ -e $base ]] || bootstrap "${suites[$1]}" "$root" "$base"
  rm -rf --one-file-system "$root"
  mkdir -p "$root"/{old,root/.cache/ccache,src/shared} "$cache/ccache"
  tar --extract --file "$base" --directory "$root"
  mkdir -p "$cache/aenv/debian-$1-cache" "$root/root/.cache/aenv"
  echo "$1" >"$root/srv/release"
  cp /etc/{hosts,resolv.conf} "$root/etc"
  # The host's way to the mirror and the registries.
  cp -a /etc/ssl/certs/ca-certificates.crt "$root/usr/local/share/ca-certificates/host.crt"
  chroot "$root" update-ca-certificates >/dev/null 2>&1
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
  echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
  if command -v micromamba >/dev/null; then cp "$(command -v micromamba)" "$root/usr/local/bin"; fi
  cp "$checkout/scripts/hosts/main-job" "$root/srv"
  "$checkout/scripts/make-busybox-image" "$root/srv/image"
  chmod -R a+rX "$root/srv"
}

# in_root ROOT SCRIPT: with pivot_root, since a process in a chroot may make no user namespace. The root shares this
# host's cache for ccache, and the kernel and test images that earlier roots of its release fetched.
# These variables reach it: CXX, CXXFLAGS, TESTS, WERROR, and LANG, which is in ccache's key.
in_root() {
  local name passed=()
  for name in CXX CXXFLAGS TESTS WERROR LANG; do
    if [[ ${!name-} ]]; then passed+=("$name=${!name}"); fi
  done
  unshare --mount --propagation private bash -ec '
    mount --bind "$0" "$0"; cd "$0"
    for folder in dev proc sys; do mount --rbind "/$folder" "$folder"; done
    mount --bind "$1/ccache" root/.cache/ccache
    mount --bind "$1/aenv/debian-$(<srv/release)-cache" root/.cache/aenv
    [ ! -d "$2/../shared" ] || mount --bind -o ro "$2/../shared" src/shared
    pivot_root . old; hash -r; umount --lazy /old; cd /src
    exec env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive CI=1 \
      NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt "${@:4}" bash -eo pipefail -c "$3"' \
    "$1" "$cache" "$checkout" "$2" "${passed[@]}" </dev/null
}
