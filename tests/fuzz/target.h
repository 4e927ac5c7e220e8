#pragma once

// The parsers that meet strangers' bytes. libFuzzer drives them in `make fuzz`, and seeded changes in
// tests/unit/fuzz.

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace aenv::fuzz {

struct Target {
  const char* name;
  // Sound inputs, most of them from our own writers.
  std::vector<std::string> (*seeds)();
  // May refuse the input by throwing Error. Any other exception is a fault.
  void (*run)(std::string_view input);
};

std::vector<Target> file_targets();
std::vector<Target> stream_targets();
std::vector<Target> archive_targets();
std::vector<Target> dns_targets();
std::vector<Target> all_targets();

// False if the target refused the input.
bool accepts(const Target& target, std::string_view input);

inline void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error(property);
}

}  // namespace aenv::fuzz
