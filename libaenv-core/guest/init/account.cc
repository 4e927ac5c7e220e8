#include "guest/init/account.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace aenv::guest {
namespace {

using Row = std::vector<std::string_view>;

// Columns of /etc/passwd and /etc/group. In both files the name comes first and its number third.
enum { kName = 0, kId = 2, kPrimaryGroup = 3, kMembers = 3, kHome = 5, kShell = 6 };

std::optional<uint32_t> parse_id(std::string_view text) {
  const auto id = parse_unsigned(text);
  if (!id || *id >= UINT32_MAX) return std::nullopt;
  return static_cast<uint32_t>(*id);
}

// Calls `wanted` on each well-formed row until it returns true.
template <typename Predicate>
std::optional<Row> find_row(std::string_view file, Predicate&& wanted) {
  while (!file.empty()) {
    const size_t end = std::min(file.find('\n'), file.size());
    Row row = split(trim(file.substr(0, end)), ':');
    file.remove_prefix(std::min(end + 1, file.size()));
    row.resize(kShell + 1);
    if (parse_id(row[kId]) && wanted(row)) return row;
  }
  return std::nullopt;
}

std::optional<Row> find_by_word(std::string_view file, std::string_view word) {
  const auto id = parse_id(word);
  return find_row(file, [&](const Row& row) { return id ? parse_id(row[kId]) == id : row[kName] == word; });
}

// The file is opened without blocking, because an image may have anything at its path, such as a pipe that
// nobody writes to.
std::string read_account_file(const char* path) {
  const UniqueFd file(::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  try {
    return file ? read_to_end(file.get(), path, 16 * kMiB) : std::string();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

Account find_account(std::string_view user) {
  return find_account(user, read_account_file("/etc/passwd"), read_account_file("/etc/group"));
}

Account find_account(std::string_view user, std::string_view passwd, std::string_view group) {
  const size_t colon = std::min(user.find(':'), user.size());
  const std::string_view user_word = colon == 0 ? "0" : user.substr(0, colon);
  const std::string_view group_word = user.substr(std::min(colon + 1, user.size()));

  Account account;
  if (const auto row = find_by_word(passwd, user_word)) {
    account.uid = *parse_id((*row)[kId]);
    account.gid = parse_id((*row)[kPrimaryGroup]).value_or(0);
    account.name = (*row)[kName];
    if (!(*row)[kHome].empty()) account.home = (*row)[kHome];
    account.shell = (*row)[kShell];
  } else if (const auto uid = parse_id(user_word == "root" ? "0" : user_word)) {
    account.uid = *uid;
  } else {
    fail(ErrorCode::kNotFound, "the guest has no user '{}'", user_word);
  }

  if (!group_word.empty()) {
    const auto row = find_by_word(group, group_word);
    const auto gid = parse_id(row ? (*row)[kId] : group_word == "root" ? "0" : group_word);
    if (!gid) fail(ErrorCode::kNotFound, "the guest has no group '{}'", group_word);
    account.gid = *gid;
  }
  account.groups = {account.gid};
  if (group_word.empty() && !account.name.empty() && group.find(account.name) != std::string_view::npos) {
    find_row(group, [&](const Row& row) {
      const Row members = split(row[kMembers], ',');
      const gid_t gid = *parse_id(row[kId]);
      if (gid != account.gid && std::find(members.begin(), members.end(), account.name) != members.end()) {
        account.groups.push_back(gid);
      }
      return false;
    });
  }
  return account;
}

std::filesystem::path from_home(const Account& account, std::string_view path) {
  if (path == "~" || path.starts_with("~/")) return account.home + std::string(path.substr(1));
  return std::filesystem::path(account.home) / path;
}

}  // namespace aenv::guest
