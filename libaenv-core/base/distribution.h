#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

// What differs between Linux distributions: where they keep things, and the commands that mend a host.
namespace aenv {

// "install the package NAME", with the command for it where we know this distribution's.
std::string how_to_install(std::string_view deb_name, std::string_view rpm_name);

// What to run if an ordinary user is refused a user namespace, or privileges inside one.
std::string how_to_allow_user_namespaces();
// The AppArmor profile that lets this installation's programs use user namespaces.
std::string apparmor_profile();

// The host's certificate authorities in PEM form, else those that came with this installation.
std::optional<Path> find_system_authorities();

// The name of the network filesystem that `path` is on, or would be made on. Empty for any other filesystem.
std::optional<std::string_view> network_filesystem_of(const Path& path);

}  // namespace aenv
