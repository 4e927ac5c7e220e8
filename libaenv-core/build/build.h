#pragma once

#include <stop_token>

#include "build/secret.h"
#include "build/spec.h"
#include "build/words.h"
#include "image/oci/pull.h"
#include "vm/model/record.h"

// build/ turns a Dockerfile or a template into an image and a snapshot. It parses a Spec, makes a Plan of it,
// and runs each step that the cache lacks in a guest. Callers come through service/engines/engines.h, and
// must ignore SIGPIPE.
namespace aenv::build {

// How to build. What to build is in a Spec.
struct Options {
  // Where the path of a base such as "oci:./layout" starts. Without this, a recipe can name nothing on the
  // host.
  std::optional<Path> base_folder;
  Variables arguments;
  Secrets secrets;
  std::string target;                   // empty for the last stage
  std::string image_name;               // for the disk alone, as an image
  bool snapshot = true;                 // else the image is the result
  bool pull = false;                    // ask for bases again
  image::PullOptions pulling;           // the service fills in its network
  std::optional<Path> ca_file;          // more authorities to trust for registries and ADD
  std::optional<Milliseconds> max_age;  // the oldest cache entry to use; 0 uses none
  Deadline deadline = Deadline::never();
  std::stop_token stop;  // ends downloads, and the wait for another build
  // Whether the build is for a server's client. The service sets this. Such a build's ADD does not use the
  // host's proxy, and has no network if its guests have none.
  bool for_client = false;
  bool keep_failed = false;
};

struct StepReport {
  size_t number = 0;  // from 1
  size_t total = 0;
  std::string title;
  bool cached = false;
};

// What is known of a step that has failed, beyond the error, whose message begins with the step's place and
// title.
struct FailureReport {
  std::vector<std::string> last_lines;
  std::optional<vm::VmId> kept_vm;  // with `keep_failed`
};

struct Plan;

// Receives a build's progress. These calls come from the thread that builds, and may throw to end it.
class Observer {
 public:
  virtual ~Observer() = default;
  // The steps are known, and none has run yet.
  virtual void planned(const Plan& /*plan*/) {}
  // The build has started a VM, which it removes again unless it reports it as kept.
  virtual void vm_started(const vm::VmId& /*id*/) {}
  // A step is about to run, or was found in the cache. Starting the service counts as the last.
  virtual void step(const StepReport& /*report*/) {}
  // One line of what the current step printed, without its newline. The bytes come from the guest, and are
  // untrusted.
  virtual void output(std::string_view /*line*/) {}
  // A step has failed, and its error is about to be thrown.
  virtual void failed(const FailureReport& /*report*/) {}
};

struct Result {
  store::RecordId id;
  store::RecordId image;
  std::vector<StepReport> steps;
  bool name_moved = false;
};

}  // namespace aenv::build
