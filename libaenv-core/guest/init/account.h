#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

namespace aenv::guest {

struct Account {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string name;  // empty for a number that the image does not list
  std::string home = "/";
  std::string shell;
};

// Resolves USER[:GROUP] as container runtimes do, against the text of the image's passwd and group files.
// Either part may be a number, and an empty user is root. An unknown name is kNotFound.
Account find_account(std::string_view user, std::string_view passwd, std::string_view group);
// Resolves USER[:GROUP] against this guest's /etc/passwd and /etc/group.
Account find_account(std::string_view user);

// Returns an absolute path unchanged. Any other path, with or without "~" before it, is taken from the
// account's home folder.
std::filesystem::path from_home(const Account& account, std::string_view path);

}  // namespace aenv::guest
