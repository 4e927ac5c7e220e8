#include "service/metrics.h"

#include "base/format.h"

#include <exception>

namespace aenv::service {

void Metrics::Histogram::add(double seconds) {
  for (size_t i = 0; i < counts.size(); ++i) counts[i] += seconds <= kBoundsSeconds[i] ? 1U : 0U;
  ++total;
  sum_seconds += seconds;
}

std::string Metrics::Histogram::text(std::string_view name, const std::string& label) const {
  std::string lines;
  for (size_t i = 0; i < counts.size(); ++i)
    lines += fmt::format("{}_bucket{{{},le=\"{:g}\"}} {}\n", name, label, kBoundsSeconds[i], counts[i]);
  return lines +
         fmt::format("{0}_bucket{{{1},le=\"+Inf\"}} {2}\n{0}_sum{{{1}}} {3:.6f}\n{0}_count{{{1}}} {2}\n",
                     name, label, total, sum_seconds);
}

Metrics::StageTimer::StageTimer(Metrics& metrics, const char* name)
    : metrics_(metrics), name_(name), exceptions_(std::uncaught_exceptions()) {}

Metrics::StageTimer::~StageTimer() {
  const std::lock_guard lock(metrics_.mutex_);
  const bool failed = std::uncaught_exceptions() > exceptions_;
  metrics_.stage_failures_[name_] += failed ? 1U : 0U;
  if (!failed) metrics_.stages_[name_].add(milliseconds_since(began_) / 1000);
}

void Metrics::note_request(const std::string& route, int status, double seconds) {
  const std::lock_guard lock(mutex_);
  ++replies_[{route, status}];
  requests_[route].add(seconds);
}

Metrics::Outcomes Metrics::outcomes(const char* stage) const {
  const std::lock_guard lock(mutex_);
  return {stages_.contains(stage) ? stages_.at(stage).total : 0,
          stage_failures_.contains(stage) ? stage_failures_.at(stage) : 0};
}

std::string Metrics::text() const {
  constexpr std::string_view kReplies = "aenv_api_requests_total";
  constexpr std::string_view kRequests = "aenv_api_request_duration_seconds";
  constexpr std::string_view kStages = "aenv_api_stage_duration_seconds";
  constexpr std::string_view kFailures = "aenv_api_stage_failures_total";
  const std::lock_guard lock(mutex_);
  std::string text = metric_heading(kReplies, "counter", "Requests that have ended.");
  for (const auto& [key, count] : replies_)
    text += fmt::format("{}{{route=\"{}\",status=\"{}\"}} {}\n", kReplies, key.first, key.second, count);
  text += metric_heading(kRequests, "histogram", "From a request's headers to the end of its reply.");
  for (const auto& [route, times] : requests_)
    text += times.text(kRequests, fmt::format("route=\"{}\"", route));
  text += metric_heading(kStages, "histogram", "Steps that succeeded.");
  for (const auto& [stage, times] : stages_) text += times.text(kStages, fmt::format("stage=\"{}\"", stage));
  text += metric_heading(kFailures, "counter", "Steps that failed.");
  for (const auto& [stage, count] : stage_failures_)
    text += fmt::format("{}{{stage=\"{}\"}} {}\n", kFailures, stage, count);
  return text;
}

std::string metric_heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

std::string gauge(std::string_view name, uint64_t value, std::string_view help) {
  return metric_heading(name, "gauge", help) + fmt::format("{} {}\n", name, value);
}

}  // namespace aenv::service
