#include "fuzz/target.h"

#include "base/error.h"

namespace aenv::fuzz {

std::vector<Target> all_targets() {
  std::vector<Target> targets;
  for (const auto& group : {file_targets(), stream_targets(), archive_targets(), dns_targets()})
    targets.insert(targets.end(), group.begin(), group.end());
  return targets;
}

bool accepts(const Target& target, std::string_view input) try {
  target.run(input);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace aenv::fuzz
