#pragma once

#include "base/bytes.h"
#include "base/disk_reserve.h"
#include "image/repo/network_options.h"

namespace aenv::lazy {

// The fetcher's settings, which aenv-lazy(7) describes under SETTINGS.
struct Options {
  uint64_t cache_size_bytes = 10 * kGiB;
  Milliseconds fetch_timeout{60'000};
  uint64_t download_bytes_per_second = 20 * kMiB;  // 0 turns background downloads off
  Milliseconds download_delay{30'000};
  Milliseconds trace_duration{30'000};  // 0 turns off the recording of traces
  DiskReserve reserve;
  repo::NetworkOptions network;

  static Options load(const store::Settings& settings);
};

// How much a background download at this rate asks for at once: whole chunks, for about a tenth of a second.
uint64_t step_bytes_at(uint64_t bytes_per_second);

}  // namespace aenv::lazy
