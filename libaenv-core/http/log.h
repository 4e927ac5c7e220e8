#pragma once

#include <functional>

#include "base/json_fwd.h"
#include "base/progress.h"

namespace aenv::http {

// A server's log, in lines of JSON. Any thread may write to it.
class Log final : public Progress {
 public:
  explicit Log(std::function<void(std::string_view line)> sink) : sink_(std::move(sink)) {}

  // Adds the time, the level and the event to `details`, which is an object or null.
  void write(std::string_view level, std::string_view event, Json details) const;
  void warn(std::string_view message) override;

 private:
  std::function<void(std::string_view)> sink_;
};

}  // namespace aenv::http
