#include "guest/archive/listed_file.h"

#include <thread>

namespace aenv::guest {
namespace {

// The kernel's clock for files ticks at least a hundred times a second. A time without a fraction may come
// from a filesystem such as FAT, whose tick is two seconds.
constexpr std::chrono::nanoseconds kFineTick = std::chrono::milliseconds(20);
constexpr std::chrono::nanoseconds kCoarseTick = std::chrono::seconds(2) + kFineTick;

void await_next_tick(std::chrono::nanoseconds changed) {
  const auto tick = changed % std::chrono::seconds(1) == std::chrono::seconds(0) ? kCoarseTick : kFineTick;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - changed;
  if (age > -tick && age < tick) std::this_thread::sleep_for(tick - age);
}

}  // namespace

ListedFile::ListedFile(const Path& top, const ListedEntry& entry) : top_(top), entry_(entry) {
  await_next_tick(std::chrono::nanoseconds(entry.status.change_time_ns));
  // O_NONBLOCK keeps a pipe that has taken the file's place from blocking the open.
  constexpr int kFlags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  file_.reset(entry.path.empty() ? ::open(top.c_str(), kFlags)
                                 : ::open((top.native() + '/' + entry.path).c_str(), kFlags | O_NOFOLLOW));
  if (!file_) fail_reading();
  // A folder on the way may have become a link, and then not a byte of the file that it leads to may be sent.
  check_unchanged();
}

void ListedFile::check_unchanged() const {
  struct stat status {};
  if (::fstat(file_.get(), &status) != 0) fail_reading();
  if (!FileStatus::of(status).is_unchanged_since(entry_.status)) fail_changed(top_, entry_.path);
}

void ListedFile::fail_reading() const {
  const int error = errno;
  if (error == ENOENT || error == ENOTDIR || error == ELOOP || error == EISDIR || error == ESPIPE)
    fail_changed(top_, entry_.path);
  throw system_error(error, shown_path(top_, entry_.path));
}

void ListedFile::find_data() {
  const uint64_t size_bytes = entry_.status.size_bytes;
  data_end_bytes_ = size_bytes;
  if (!entry_.status.has_holes) return;
  const off_t start = ::lseek(file_.get(), static_cast<off_t>(position_bytes_), SEEK_DATA);
  if (start < 0) {
    if (errno == ENXIO) position_bytes_ = size_bytes;
    return;
  }
  position_bytes_ = std::min(static_cast<uint64_t>(start), size_bytes);
  const off_t end = ::lseek(file_.get(), start, SEEK_HOLE);
  if (end > start) data_end_bytes_ = std::min(static_cast<uint64_t>(end), size_bytes);
}

std::optional<EntryStream::Piece> ListedFile::next_piece(MutableBytes buffer) {
  if (position_bytes_ == data_end_bytes_) find_data();
  if (position_bytes_ == data_end_bytes_) {
    check_unchanged();
    return std::nullopt;
  }
  const size_t wanted = std::min<uint64_t>(buffer.size(), data_end_bytes_ - position_bytes_);
  const ssize_t count =
      TEMP_FAILURE_RETRY(::pread(file_.get(), buffer.data(), wanted, static_cast<off_t>(position_bytes_)));
  if (count < 0) fail_reading();
  if (count == 0) fail_changed(top_, entry_.path);
  const EntryStream::Piece piece{position_bytes_, buffer.first(static_cast<size_t>(count))};
  position_bytes_ += piece.bytes.size();
  return piece;
}

}  // namespace aenv::guest
