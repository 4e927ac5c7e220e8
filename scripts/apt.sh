# shellcheck shell=bash
# Getting packages through apt without root, and without installing them.

# apt_download [APT-OPTION...] PACKAGE...: into the current folder.
apt_download() {
  apt-get --quiet=2 --option APT::Sandbox::User=root download "$@"
}

# apt_download_kernel METAPACKAGE [APT-OPTION...]: the packages that hold its kernel and its modules, which are one,
# two or three.
apt_download_kernel() {
  local packages=("$1") next
  for ((next = 0; next < ${#packages[@]}; next++)); do
    # Of alternatives, which apt marks with a bar before all but the last, this takes the first.
    mapfile -t -O ${#packages[@]} packages < <(apt-cache "${@:2}" depends "${packages[next]}" 2>/dev/null |
      awk '!alternative && $1 ~ /^\|?(Pre)?Depends:$/ && $2 ~ /^linux-(image|binary|modules)-(unsigned-)?[0-9]/ { print $2 }
        $1 ~ /:$/ { alternative = $1 ~ /^\|/ }')
  done
  ((${#packages[@]} > 1)) || { echo "apt knows no kernel behind $1" >&2 && return 1; }
  apt_download "${@:2}" "${packages[@]:1}"
}

# with_own_lists DIR COMMAND...: fetches package lists into DIR, and adds the options for them to COMMAND. The
# host's may be absent or out of date, and only root can update them. If DIR/sources.list exists, it replaces the
# host's sources, and no package counts as installed.
with_own_lists() {
  local options=(--option "Dir::State::Lists=$1/lists" --option "Dir::Cache=$1/cache" --option Debug::NoLocking=true)
  mkdir -p "$1"/{lists,cache/archives}/partial
  if [[ -e $1/sources.list ]]; then
    : >"$1/status"
    options+=(--option "Dir::Etc::SourceList=$1/sources.list" --option Dir::Etc::SourceParts=-
      --option "Dir::State::Status=$1/status")
  fi
  apt-get "${options[@]}" --quiet=2 --option APT::Sandbox::User=root --option Acquire::Languages=none update || true
  "${@:2}" "${options[@]}"
}

# debian_mirror [LABEL]: prints where this host gets Debian's archive, or that with the label Debian-Security.
# It prints nothing on another distribution.
debian_mirror() {
  # shellcheck disable=SC2016 # the variable is apt's
  apt-get indextargets --format '$(REPO_URI)' "Label: ${1:-Debian}" 2>/dev/null | sed -n 1p
}

# debian_sources DIR SUITE...: makes with_own_lists use these suites of Debian. Fails on another distribution.
debian_sources() {
  local suite mirror
  for suite in "${@:2}"; do
    if [[ $suite == *-security ]]; then mirror=$(debian_mirror Debian-Security); else mirror=$(debian_mirror); fi
    [[ $mirror ]] || return
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
  done >"$1/sources.list"
}
