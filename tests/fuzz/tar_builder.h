#pragma once

// Writes archives that no honest program would, for the tests of the extractor.

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>
#include <cstdint>

#include <string>
#include <utility>
#include <vector>

namespace aenv::fuzz {

struct TarMember {
  std::string name;
  mode_t mode = S_IFREG | 0644;
  std::string text;  // a file's content, or a symbolic link's target
  std::string hard_link;
  int64_t hole_bytes = 0;  // before the content
};

inline TarMember tar_file(std::string name, std::string content = "new") {
  return {.name = std::move(name), .text = std::move(content)};
}
inline TarMember tar_folder(std::string name, mode_t permissions = 0755) {
  return {.name = std::move(name), .mode = S_IFDIR | permissions};
}
inline TarMember tar_symlink(std::string name, std::string target) {
  return {.name = std::move(name), .mode = S_IFLNK | 0777, .text = std::move(target)};
}
inline TarMember tar_hard_link(std::string name, std::string first) {
  return {.name = std::move(name), .mode = S_IFREG | 0777, .hard_link = std::move(first)};
}

inline std::string make_tar(const std::vector<TarMember>& members) {
  std::string bytes;
  archive* writer = archive_write_new();
  archive_write_set_format_pax_restricted(writer);
  archive_write_set_bytes_per_block(writer, 0);
  const auto append = [](archive*, void* to, const void* data, size_t size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data), size);
    return static_cast<la_ssize_t>(size);
  };
  archive_write_open(writer, &bytes, nullptr, append, nullptr);
  for (const TarMember& member : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_copy_pathname(entry, member.name.c_str());
    archive_entry_set_mode(entry, member.mode);
    archive_entry_set_uid(entry, 1234);
    archive_entry_set_gid(entry, 1234);
    if (!member.hard_link.empty()) archive_entry_copy_hardlink(entry, member.hard_link.c_str());
    if (S_ISLNK(member.mode)) archive_entry_copy_symlink(entry, member.text.c_str());
    const std::string content =
        S_ISREG(member.mode) ? std::string(static_cast<size_t>(member.hole_bytes), '\0') + member.text : "";
    archive_entry_set_size(entry, static_cast<int64_t>(content.size()));
    if (member.hole_bytes > 0)
      archive_entry_sparse_add_entry(entry, member.hole_bytes, static_cast<int64_t>(member.text.size()));
    archive_write_header(writer, entry);
    if (!content.empty()) archive_write_data(writer, content.data(), content.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return bytes;
}

}  // namespace aenv::fuzz
