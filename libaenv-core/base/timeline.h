#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/codec.h"
#include "base/deadline.h"

namespace aenv {

// Records how long each step of an operation takes. While a Timeline exists, step_done on the same thread
// adds to it.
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

// These two functions do nothing if the calling thread has no Timeline.
void step_done(std::string_view name, Clock::time_point ended = Clock::now());
// Adds the steps that another process recorded. Its times are comparable, since it reads the same clock.
void steps_done(const std::vector<Timeline::Step>& steps);

void serialize(Codec& codec, Timeline::Step& step);

}  // namespace aenv
