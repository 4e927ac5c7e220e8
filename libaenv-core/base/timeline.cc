#include "base/timeline.h"

#include <utility>

namespace aenv {
namespace {

thread_local Timeline* current = nullptr;

}  // namespace

Timeline::Timeline() : outer_(std::exchange(current, this)) {}

Timeline::~Timeline() { current = outer_; }

void step_done(std::string_view name, Clock::time_point ended) {
  if (current == nullptr) return;
  // A step that another process recorded may have ended before our latest step did. Its time is then moved
  // up, so that no step has a negative duration.
  const Clock::time_point last = current->steps_.empty() ? current->began_ : current->steps_.back().ended;
  current->steps_.push_back({std::string(name), std::max(ended, last)});
}

void steps_done(const std::vector<Timeline::Step>& steps) {
  for (const Timeline::Step& step : steps) step_done(step.name, step.ended);
}

void serialize(Codec& codec, Timeline::Step& step) {
  std::pair pair(step.name, int64_t{step.ended.time_since_epoch().count()});
  codec.visit(pair);
  if (codec.is_reading()) step = {pair.first, Clock::time_point(Clock::duration(pair.second))};
}

}  // namespace aenv
