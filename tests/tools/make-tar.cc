// Writes a pax archive from lines on standard input, with no need for privilege:
//
//   TYPE PATH [KEY=VALUE]...
//
// TYPE is d, f, l (symbolic link), h (hard link), c, b or p. The keys are mode (octal), uid, gid, mtime,
// nsec, to (a link's target), major, minor, xattr.NAME, and for content text, size (noise) or zeros. "%XX"
// stands for a byte.

#include <archive.h>
#include <archive_entry.h>

#include <map>
#include <random>

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"

namespace aenv {
namespace {

std::string noise(size_t size, std::string_view seed) {
  std::mt19937_64 random(std::hash<std::string_view>()(seed));
  std::string bytes(round_up(size, 8), '\0');
  for (size_t at = 0; at < size; at += 8) store_le<uint64_t>(&as_mutable_bytes(bytes)[at], random());
  bytes.resize(size);
  return bytes;
}

void add_entry(archive* out, std::string_view line) {
  const std::vector<std::string_view> words = split(line, ' ');
  const char type = words.at(0).at(0);
  std::map<std::string, std::string> keys{{"mode", type == 'd' ? "755" : "644"}, {"mtime", "1000000000"}};
  archive_entry* entry = archive_entry_new();
  for (size_t i = 2; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    const std::string key(words[i].substr(0, equals));
    const std::string& value = keys[key] = percent_decode(words[i].substr(equals + 1));
    if (key.starts_with("xattr.")) archive_entry_xattr_add_entry(entry, &key[6], value.data(), value.size());
  }
  const auto number = [&](const char* key, int base = 10) {
    return std::strtoll(keys[key].c_str(), nullptr, base);
  };
  const std::map<char, mode_t> types{{'d', AE_IFDIR}, {'f', AE_IFREG}, {'h', AE_IFREG}, {'l', AE_IFLNK},
                                     {'c', AE_IFCHR}, {'b', AE_IFBLK}, {'p', AE_IFIFO}};
  const std::string content = keys["text"] + noise(number("size"), line) + std::string(number("zeros"), '\0');
  archive_entry_set_pathname(entry, percent_decode(words.at(1)).c_str());
  archive_entry_set_mode(entry, types.at(type) | number("mode", 8));
  archive_entry_set_uid(entry, number("uid"));
  archive_entry_set_gid(entry, number("gid"));
  archive_entry_set_mtime(entry, number("mtime"), number("nsec"));
  archive_entry_set_size(entry, static_cast<la_int64_t>(content.size()));
  archive_entry_set_rdevmajor(entry, number("major"));
  archive_entry_set_rdevminor(entry, number("minor"));
  if (type == 'l') archive_entry_set_symlink(entry, keys["to"].c_str());
  if (type == 'h') archive_entry_set_hardlink(entry, keys["to"].c_str());
  if (archive_write_header(out, entry) < ARCHIVE_WARN ||
      archive_write_data(out, content.data(), content.size()) < 0) {
    fail(ErrorCode::kFailed, "{}: {}", line, archive_error_string(out));
  }
  archive_entry_free(entry);
}

}  // namespace
}  // namespace aenv

int main() {
  archive* out = archive_write_new();
  archive_write_set_format_pax(out);
  archive_write_set_options(out, "xattrheader=SCHILY");
  archive_write_open_fd(out, STDOUT_FILENO);
  const std::string text = aenv::read_to_end(STDIN_FILENO, "standard input", aenv::kGiB);
  for (const std::string_view line : aenv::split(text, '\n')) {
    if (!line.empty()) aenv::add_entry(out, line);
  }
  return archive_write_free(out) == ARCHIVE_OK ? 0 : 1;
}
