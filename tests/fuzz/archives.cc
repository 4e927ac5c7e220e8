// The extractor, as `aenv-vm cp` and uploads use it. Whatever the archive says, nothing outside the
// destination may change.

#include "base/error.h"
#include "fuzz/tar_builder.h"
#include "fuzz/target.h"
#include "guest/archive/extractor.h"
#include "guest/init/tree_archive.h"

namespace aenv::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr size_t kTarBlockBytes = 512;

// Otherwise almost every change to a header would be refused for its checksum alone.
std::string with_checksums_mended(std::string_view input) {
  constexpr size_t kChecksumAt = 148, kChecksumBytes = 8, kMagicAt = 257;
  std::string tar(input);
  for (size_t at = 0; at + kTarBlockBytes <= tar.size(); at += kTarBlockBytes) {
    if (tar.compare(at + kMagicAt, 5, "ustar") != 0) continue;
    tar.replace(at + kChecksumAt, kChecksumBytes, kChecksumBytes, ' ');
    unsigned sum = 0;
    for (size_t i = 0; i < kTarBlockBytes; ++i) sum += static_cast<unsigned char>(tar[at + i]);
    tar.replace(at + kChecksumAt, kChecksumBytes - 1, fmt::format("{:06o}", sum) + '\0');
  }
  return tar;
}

// A destination that already holds links to what lies beside it.
class Surroundings {
 public:
  Surroundings() {
    make_directories(destination());
    make_directories(top_ / "outside");
    write_file_atomically(top_ / "outside/file", "kept", Durability::kCrash);
    fs::create_symlink("../outside", destination() / "planted");
    fs::create_symlink(top_ / "outside/file", destination() / "plantee");
    before_ = describe_outside();
  }
  Surroundings(const Surroundings&) = delete;
  Surroundings& operator=(const Surroundings&) = delete;
  ~Surroundings() {
    std::error_code ignored;
    fs::remove_all(top_, ignored);
  }

  [[nodiscard]] Path destination() const { return top_ / "destination"; }

  void check() const {
    require(describe_outside() == before_, "nothing outside the destination changes");
    check_inside(destination());
  }

 private:
  [[nodiscard]] std::string describe_outside() const {
    std::string text = read_file_if_exists(top_ / "outside/file").value_or("");
    for (const Path& path : {top_, top_ / "outside", top_ / "outside/file"}) {
      struct stat status {};
      ::lstat(path.c_str(), &status);
      text += fmt::format(" {} {} {} {} {} {}.{} {}.{}", status.st_ino, status.st_mode, status.st_uid,
                          status.st_nlink, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                          status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    }
    return text;
  }

  // This also opens up folders, so that they can be removed.
  static void check_inside(const Path& path) {
    struct stat status {};
    if (::lstat(path.c_str(), &status) != 0) return;  // its path has become too long
    require(!S_ISBLK(status.st_mode) && !S_ISCHR(status.st_mode), "no device is made");
    require((status.st_mode & (S_ISUID | S_ISGID)) == 0, "no set-ID bit is set");
    require(status.st_uid == ::geteuid(), "the files are the caller's");
    if (!S_ISDIR(status.st_mode)) return;
    ::chmod(path.c_str(), S_IRWXU);
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) check_inside(entry.path());
  }

  const Path top_ = fmt::format("/dev/shm/aenv-fuzz-archive-{}", ::getpid());
  std::string before_;
};

template <typename Unpack>
void check_unpacking(std::string_view input, Unpack unpack) {
  const Surroundings surroundings;
  const UniqueFd archive = make_memory_file("archive", as_bytes(with_checksums_mended(input)));
  try {
    unpack(archive.get(), surroundings.destination());
  } catch (const Error&) {
    surroundings.check();
    throw;
  }
  surroundings.check();
}

void copy_out(std::string_view input) {
  check_unpacking(input, [](int archive, const Path& destination) {
    guest::unpack_tree(archive, destination, ".", std::nullopt);
  });
}

// With the options that allow the most to an archive that is not trusted.
void extract(std::string_view input) {
  check_unpacking(input, [](int fd, const Path& destination) {
    guest::Extractor archive(fd, {.compression = guest::TarStream::Compression::kGzipOrNone,
                                  .links = guest::Links::kFollowBeneath,
                                  .replace_special_files = true,
                                  .max_entries = 1000,
                                  .max_total_bytes = 16 * kMiB});
    archive.open_root(destination);
    while (const guest::TarHeader* entry = archive.next())
      archive.place(entry->name, entry->hard_link.value_or(""));
    archive.finish();
  });
}

// Many names are one bit away from a link that leads outside.
std::vector<std::string> seeds_under(const std::string& top) {
  return {make_tar({tar_folder(top), tar_folder(top + "/plantef"), tar_file(top + "/plantef/file"),
                    tar_hard_link(top + "/planteg", top + "/plantef/file")}),
          make_tar({tar_folder(top), tar_symlink(top + "/b", "../outside"), tar_file(top + "/c/file"),
                    tar_folder(top + "/c", 02555), tar_file(top + "/.,/outside/file")}),
          make_tar({tar_folder(top),
                    {.name = top + "/pipe", .mode = S_IFIFO | 0600},
                    {.name = top + "/sparse", .mode = S_IFREG | 04755, .text = "end", .hole_bytes = 8192},
                    tar_file(top + "/" + std::string(200, 'n'))})};
}

}  // namespace

std::vector<Target> archive_targets() {
  return {{"cp", [] { return seeds_under("tree"); }, copy_out},
          {"extract", [] { return seeds_under("."); }, extract}};
}

}  // namespace aenv::fuzz
