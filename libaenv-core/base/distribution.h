#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

// What differs between Linux distributions: where they keep things, and the commands that fix a host's setup.
namespace aenv {

// Returns the advice "install the package NAME", followed by the command if the host has apt-get or dnf.
std::string how_to_install(std::string_view deb_name, std::string_view rpm_name);

// Returns advice on what to run if an ordinary user is refused a user namespace, or privileges inside one.
std::string how_to_allow_user_namespaces();
// The AppArmor profile that lets this installation's programs use user namespaces.
std::string apparmor_profile();

// Finds the host's PEM file of certificate authorities, or else the file that came with this installation.
std::optional<Path> find_system_authorities();

// The name of the network filesystem that `path` is on, or would be made on. Empty for any other filesystem.
std::optional<std::string_view> network_filesystem_of(const Path& path);

}  // namespace aenv
