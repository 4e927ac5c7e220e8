#include "guest/init/file_info.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <array>

#include "base/error.h"
#include "base/text.h"

namespace aenv::guest {
namespace {

// E2B's envd keeps a file's metadata under this prefix, and we use it too, so that metadata which envd wrote
// in an image can be read.
constexpr std::string_view kAttributePrefix = "user.e2b.";
constexpr size_t kMaxAttributeBytes = 4096;

std::map<uint64_t, std::string> names_in(const char* file) {
  std::map<uint64_t, std::string> names;
  const std::string text = std::filesystem::is_regular_file(file) ? read_file(file) : "";
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> columns = split(line, ':');
    if (const auto number = columns.size() > 2 ? parse_unsigned(columns[2]) : std::nullopt)
      names.emplace(*number, columns[0]);
  }
  return names;
}

std::string name_of(const std::map<uint64_t, std::string>& names, uint64_t number) {
  return names.contains(number) ? names.at(number) : std::to_string(number);
}

int64_t microseconds(const timespec& time) { return time.tv_sec * 1'000'000 + time.tv_nsec / 1000; }

// `list_names` is some form of listxattr(2).
std::vector<std::string> attribute_names(auto&& list_names) {
  std::array<char, 2 * kMaxAttributeBytes> list;
  const ssize_t size = list_names(list.data(), list.size());
  std::vector<std::string> names;
  for (const std::string_view name :
       split({list.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))}, '\0')) {
    if (name.starts_with(kAttributePrefix)) names.emplace_back(name);
  }
  return names;
}

std::vector<std::string> attributes_of(const Path& path) {
  std::vector<std::string> attributes;
  for (const std::string& name :
       attribute_names([&](char*list, size_t size) { return ::listxattr(path.c_str(), list, size); })) {
    std::array<char, kMaxAttributeBytes> value;
    const ssize_t size = ::getxattr(path.c_str(), name.c_str(), value.data(), value.size());
    if (size >= 0)
      attributes.push_back(name.substr(kAttributePrefix.size()) + "=" +
                           std::string(value.data(), static_cast<size_t>(size)));
  }
  return attributes;
}

}  // namespace

std::string to_record_line(std::string_view encoded) {
  return percent_encode(encoded, [](unsigned char byte) { return byte != '\n'; }) + "\n";
}

FileReporter::FileReporter() : users_(names_in("/etc/passwd")), groups_(names_in("/etc/group")) {}

std::optional<FileInfo> FileReporter::find(const Path& path) const {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) {
    if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
    fail_errno("{}", path.native());
  }
  std::error_code gone;
  return FileInfo{
      .path = path,
      .mode = status.st_mode,
      .size_bytes = static_cast<uint64_t>(status.st_size),
      .uid = status.st_uid,
      .gid = status.st_gid,
      .owner = name_of(users_, status.st_uid),
      .group = name_of(groups_, status.st_gid),
      .modified_us = microseconds(status.st_mtim),
      .accessed_us = microseconds(status.st_atim),
      .changed_us = microseconds(status.st_ctim),
      .link_target = S_ISLNK(status.st_mode) ? std::filesystem::read_symlink(path, gone).native() : "",
      .attributes = attributes_of(path)};
}

void FileReporter::report(const Path& path) const {
  const auto info = find(path);
  if (!info) throw system_error(ENOENT, path.native());
  report(*info);
}

void FileReporter::report(const FileInfo& info) {
  write_all(STDOUT_FILENO, as_bytes(to_record_line(agent::encode(info))), "stdout");
}

void set_attributes(int file, const std::vector<std::string>& attributes) {
  for (const std::string& name :
       attribute_names([&](char*list, size_t size) { return ::flistxattr(file, list, size); }))
    ::fremovexattr(file, name.c_str());
  for (const std::string& attribute : attributes) {
    const size_t equals = attribute.find('=');
    const std::string name = std::string(kAttributePrefix) + attribute.substr(0, equals);
    const std::string value = attribute.substr(equals + 1);
    if (::fsetxattr(file, name.c_str(), value.data(), value.size(), 0) != 0)
      fail_errno("storing the file's metadata");
  }
}

}  // namespace aenv::guest
