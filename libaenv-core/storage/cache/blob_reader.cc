#include "storage/cache/blob_reader.h"

#include <sys/socket.h>

#include <array>

#include "base/error.h"
#include "base/socket.h"
#include "storage/cache/fetcher_link.h"

namespace aenv::cache {

BlobReader::BlobReader(Path state_directory, Stub stub)
    : state_directory_(std::move(state_directory)), stub_(std::move(stub)), stub_text_(stub_.encode()) {
  reopen_file();
  watch(true);
}

std::shared_ptr<const ChunkFile> BlobReader::file() {
  const std::scoped_lock lock(file_mutex_);
  return file_;
}

void BlobReader::reopen_file() {
  auto opened = std::make_shared<const ChunkFile>(open_cached(state_directory_, stub_));
  const std::scoped_lock lock(file_mutex_);
  file_ = std::move(opened);
}

void BlobReader::read(uint64_t offset_bytes, MutableBytes buffer) {
  const std::shared_ptr<const ChunkFile> cached = file();
  const ChunkRange chunks = ChunkRange::covering(offset_bytes, buffer.size());
  uint64_t chunk = chunks.first;
  while (chunk < chunks.end && cached->read(chunk, offset_bytes, buffer, stub_.trust())) ++chunk;
  if (chunk == chunks.end) return;

  const uint64_t rest = std::max(offset_bytes, chunk * kChunkBytes);
  read_from_fetcher(state_directory_, stub_text_, rest, buffer.subspan(rest - offset_bytes), Purpose::kRead);
  if (cached->removed()) reopen_file();
  const std::scoped_lock lock(watch_mutex_);
  if (!watch_) watch(false);
}

void BlobReader::read_through(uint64_t offset_bytes, MutableBytes buffer) const {
  read_from_fetcher(state_directory_, stub_text_, offset_bytes, buffer, Purpose::kDownload);
}

void BlobReader::forget(uint64_t offset_bytes, uint64_t length_bytes) const {
  ask_fetcher(state_directory_,
              {.op = FetcherOp::kForget,
               .stub = stub_text_,
               .offset_bytes = offset_bytes,
               .length_bytes = length_bytes},
              [](FetcherReplies& replies) { replies.next(Deadline::after(kFetcherTimeout)); });
}

void BlobReader::watch(bool may_launch) {
  next_watch_ = Deadline::after(std::chrono::seconds(1));
  try {
    UniqueFd socket = may_launch ? connect_to_fetcher(state_directory_)
                                 : try_connect_unix(fetcher_socket(state_directory_));
    if (!socket) return;
    send_to_fetcher(socket.get(), {.op = FetcherOp::kWatch, .stub = stub_text_});
    watch_ = std::move(socket);
    reporting_ = true;
  } catch (const Error&) {
    // Cached chunks can be read without a fetcher, and the first cache miss will report why the fetcher
    // cannot be reached.
  }
}

void BlobReader::report(uint64_t offset_bytes, uint64_t length_bytes) {
  const std::scoped_lock lock(watch_mutex_);
  if (!watch_ && next_watch_.passed()) watch(false);
  if (!watch_) return;
  std::array<Reporting, 64> news{};
  const ssize_t count = ::recv(watch_.get(), news.data(), news.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno == ECONNRESET)) return watch_.reset();
  if (count > 0) reporting_ = news[static_cast<size_t>(count) - 1] == Reporting::kOn;
  if (!reporting_) return;
  std::array<std::byte, kReportBytes> message{};
  store_le(&message[0], offset_bytes);
  store_le(&message[8], length_bytes);
  // A message this small is sent whole or not at all.
  ::send(watch_.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace aenv::cache
