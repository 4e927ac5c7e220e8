#pragma once

#include <stop_token>

#include "build/secret.h"
#include "build/spec.h"
#include "build/words.h"
#include "image/oci/pull.h"

// From steps to a named snapshot. The caller must ignore SIGPIPE.
namespace aenv::build {

// How to build, as against what.
struct Options {
  // The folder that COPY reads. Without one, a recipe can name nothing on the host.
  std::optional<Path> context;
  Variables arguments;
  Secrets secrets;
  std::string target;      // empty for the last stage
  std::string image_name;  // for the disk alone, as an image
  bool snapshot = true;    // else the image is the result
  bool pull = false;       // ask for bases again
  image::PullOptions pulling;
  std::optional<Milliseconds> max_age;  // of what is taken from the cache; 0 takes nothing
  Deadline deadline = Deadline::never();
  std::stop_token stop_downloads;
  // A server's client is lent neither the host's proxy nor a network that its guests lack.
  bool for_client = false;
  bool keep_failed = false;
};

struct StepReport {
  size_t number = 0;  // from 1
  size_t total = 0;
  std::string title;
  bool cached = false;
};

// Told how a build is going. These calls come from the thread that builds, and may throw to end it.
class Observer {
 public:
  virtual ~Observer() = default;
  // A step is about to run, or was found in the cache. Starting the service counts as the last.
  virtual void step(const StepReport& /*report*/) {}
  // One line of what it printed, without its end. The bytes are the guest's.
  virtual void output(std::string_view /*line*/) {}
};

// The message begins with the step's place and title.
class StepFailure : public Error {
 public:
  StepFailure(const Error& cause, std::vector<std::string> last_lines, std::optional<vm::VmId> kept_vm)
      : Error(cause), last_lines_(std::move(last_lines)), kept_vm_(std::move(kept_vm)) {}

  [[nodiscard]] const std::vector<std::string>& last_lines() const { return last_lines_; }
  [[nodiscard]] const std::optional<vm::VmId>& kept_vm() const { return kept_vm_; }

 private:
  std::vector<std::string> last_lines_;
  std::optional<vm::VmId> kept_vm_;
};

struct Result {
  store::RecordId id;
  store::RecordId image;
  std::vector<StepReport> steps;
  bool name_moved = false;
};

// Durable on return. Names move only once all has succeeded, and builds of one name take turns.
Result build(const store::Store& store, const store::Settings& settings, const Spec& spec,
             const Options& options, Observer& observer, Progress& progress);

}  // namespace aenv::build
