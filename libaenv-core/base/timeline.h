#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/codec.h"
#include "base/deadline.h"

namespace aenv {

// Where the time of a piece of work goes. While one exists, it hears of the steps that its thread finishes.
class Timeline {
 public:
  struct Step {
    std::string name;
    Clock::time_point ended;  // it began when the one before it ended
  };

  Timeline();
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  [[nodiscard]] Clock::time_point began() const { return began_; }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

 private:
  friend void step_done(std::string_view name, Clock::time_point ended);

  const Clock::time_point began_ = Clock::now();
  Timeline* const outer_;
  std::vector<Step> steps_;
};

// Without a timeline these do nothing.
void step_done(std::string_view name, Clock::time_point ended = Clock::now());
// For the steps of another process, which reads the same clock.
void steps_done(const std::vector<Timeline::Step>& steps);

void serialize(Codec& codec, Timeline::Step& step);

}  // namespace aenv
