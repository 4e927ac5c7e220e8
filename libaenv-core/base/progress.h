#pragma once

#include <cstdint>
#include <string_view>

namespace aenv {

// How the library, which never prints, tells a command about long work. Any thread may call its methods. This
// base class discards everything.
class Progress {
 public:
  enum class Unit { kBytes, kItems };

  virtual ~Progress() = default;
  // Starts a step, which replaces the last one. A total of 0 means that it is not known.
  virtual void begin(std::string_view /*step*/, uint64_t /*total*/, Unit /*unit*/) {}
  virtual void advance(uint64_t /*amount*/) {}
  // Reports something that the user should know although the work goes on.
  virtual void warn(std::string_view /*message*/) {}
};

inline Progress& no_progress() {
  static Progress silent;
  return silent;
}

}  // namespace aenv
