#include "image/lazy/options.h"

#include <algorithm>

#include "base/units.h"
#include "storage/cache/chunk_file.h"
#include "storage/store/settings.h"

namespace aenv::lazy {

Options Options::load(const store::Settings& settings) {
  Options options{.reserve = DiskReserve::from(settings), .network = repo::NetworkOptions::load(settings)};
  const auto read = [&](std::string_view key, auto& value, auto parse) {
    if (const auto setting = settings.find(key)) value = setting->as(parse);
  };
  read("cache-size", options.cache_size_bytes, parse_size);
  read("fetch-timeout", options.fetch_timeout, [](std::string_view text) {
    const Milliseconds timeout = parse_duration(text);
    if (timeout == Milliseconds(0)) fail(ErrorCode::kUsage, "no fetch could succeed in no time");
    return timeout;
  });
  read("download-rate", options.download_bytes_per_second, parse_size);
  read("download-delay", options.download_delay, parse_duration);
  read("trace-duration", options.trace_duration, parse_duration);
  return options;
}

uint64_t step_bytes_at(uint64_t bytes_per_second) {
  return std::clamp(bytes_per_second / 10 / cache::kChunkBytes * cache::kChunkBytes, cache::kChunkBytes,
                    4 * kMiB);
}

}  // namespace aenv::lazy
