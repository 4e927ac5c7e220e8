#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>

#include "base/deadline.h"

namespace aenv::service {

// Counts and times what the server has done since it started. Thread-safe. Metric labels must come from
// aenv's source code, never from a client.
class Metrics {
 public:
  struct Outcomes {
    uint64_t successes = 0;
    uint64_t failures = 0;
  };

  void note_request(const std::string& route, int status, double seconds);
  // Runs `work`, and notes how long it took or that it failed.
  template <typename Work>
  decltype(auto) stage(const char* name, Work&& work) {
    const StageTimer timer(*this, name);
    return work();
  }
  [[nodiscard]] Outcomes outcomes(const char* stage) const;
  // Returns all metrics in Prometheus's text format.
  [[nodiscard]] std::string text() const;

 private:
  static constexpr std::array kBoundsSeconds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                             0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 120.0};
  struct Histogram {
    std::array<uint64_t, kBoundsSeconds.size()> counts{};  // cumulative: each includes the counts before it
    uint64_t total = 0;
    double sum_seconds = 0;

    void add(double seconds);
    [[nodiscard]] std::string text(std::string_view name, const std::string& label) const;
  };
  class StageTimer {
   public:
    StageTimer(Metrics& metrics, const char* name);
    StageTimer(const StageTimer&) = delete;
    StageTimer& operator=(const StageTimer&) = delete;
    ~StageTimer();

   private:
    Metrics& metrics_;
    const char* const name_;
    const int exceptions_;
    const Clock::time_point began_ = Clock::now();
  };

  // Guards the maps, which every request's thread updates.
  mutable std::mutex mutex_;
  std::map<std::pair<std::string, int>, uint64_t> replies_;
  std::map<std::string, Histogram> requests_;
  std::map<std::string, Histogram> stages_;
  std::map<std::string, uint64_t> stage_failures_;
};

// The two comment lines that come before a metric's samples.
std::string metric_heading(std::string_view name, std::string_view type, std::string_view help);
std::string gauge(std::string_view name, uint64_t value, std::string_view help);

constexpr std::string_view kMetricsType = "text/plain; version=0.0.4";

}  // namespace aenv::service
