#include "base/distribution.h"

#include <sys/statfs.h>

#include <array>

#include "base/format.h"
#include "base/process.h"
#include "base/text.h"

namespace aenv {
namespace {

bool sysctl_is(const char* name, std::string_view value) {
  const Path file = Path("/proc/sys") / name;
  return ::access(file.c_str(), R_OK) == 0 && trim(read_file(file)) == value;
}

// A path as a quoted AppArmor pattern that matches only itself.
std::string apparmor_literal(std::string_view path) {
  std::string literal;
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain =
        std::isalnum(byte) != 0 || std::string_view("/._-").find(letter) != std::string_view::npos;
    literal += plain ? std::string(1, letter) : fmt::format("\\x{:02x}", byte);
  }
  return literal;
}

}  // namespace

std::string how_to_install(std::string_view deb_name, std::string_view rpm_name) {
  if (path_exists("/usr/bin/apt-get"))
    return fmt::format("install the package {0}: `sudo apt-get install {0}`", deb_name);
  if (path_exists("/usr/bin/dnf"))
    return fmt::format("install the package {0}: `sudo dnf install {0}`", rpm_name);
  return fmt::format("install the package {}", deb_name);
}

std::string how_to_allow_user_namespaces() {
  if (sysctl_is("user/max_user_namespaces", "0")) return "run `sudo sysctl user.max_user_namespaces=16384`";
  if (sysctl_is("kernel/unprivileged_userns_clone", "0"))
    return "run `sudo sysctl kernel.unprivileged_userns_clone=1`";
  if (sysctl_is("kernel/apparmor_restrict_unprivileged_userns", "1")) {
    return "kernel.apparmor_restrict_unprivileged_userns is 1, so run `aenv doctor --apparmor-profile | sudo "
           "tee "
           "/etc/apparmor.d/aenv && sudo apparmor_parser -r /etc/apparmor.d/aenv`";
  }
  return "a chroot forbids namespaces, and so does a container unless it is run with `--privileged`";
}

std::string apparmor_profile() {
  constexpr std::string_view kUsualPrefixes = "/usr{,/local}";
  const Path prefix = installation_prefix();
  std::string profile = read_file(prefix / "share/aenv/apparmor/aenv");
  return profile.replace(profile.find(kUsualPrefixes), kUsualPrefixes.size(),
                         apparmor_literal(prefix.native()));
}

std::optional<Path> find_system_authorities() {
  for (const char* file :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(file, R_OK) == 0) return file;
  }
  return find_companion("bundled/ca-certificates.crt");
}

std::optional<std::string_view> network_filesystem_of(const Path& path) {
  // By the magic numbers of statfs(2).
  constexpr auto kNetworkFilesystems = std::to_array<std::pair<uint32_t, std::string_view>>(
      {{0x6969, "NFS"}, {0xff534d42, "SMB"}, {0xfe534d42, "SMB"}, {0x5346414f, "AFS"}, {0x6b414653, "AFS"}});
  struct statfs status {};
  for (Path existing = path; ::statfs(existing.c_str(), &status) != 0; existing = existing.parent_path()) {
    if (!existing.has_relative_path()) return std::nullopt;
  }
  for (const auto& [magic, name] : kNetworkFilesystems) {
    if (static_cast<uint32_t>(status.f_type) == magic) return name;
  }
  return std::nullopt;
}

}  // namespace aenv
