#pragma once

#include <stop_token>

#include "build/secret.h"
#include "build/spec.h"
#include "build/words.h"
#include "image/oci/pull.h"
#include "vm/model/record.h"

// build/ turns a Dockerfile or a template into an image and a snapshot. It parses the file into a Spec, turns
// the Spec into a Plan, and runs each step that is not cached in a guest. Callers use it through
// service/engines/engines.h, and must ignore SIGPIPE.
namespace aenv::build {

// How to build. What to build is in a Spec.
struct Options {
  // The folder that the path of a base such as "oci:./layout" is relative to. If this is unset, a recipe
  // cannot use a base from the host's filesystem.
  std::optional<Path> base_folder;
  Variables arguments;
  Secrets secrets;
  std::string target;                   // empty for the last stage
  std::string image_name;               // the name to give the built disk, as an image
  bool snapshot = true;                 // if false, the result is the image
  bool pull = false;                    // pull bases again even if they are here
  image::PullOptions pulling;           // the service sets `pulling.network`
  std::optional<Path> ca_file;          // more CA certificates for registries and ADD
  std::optional<Milliseconds> max_age;  // the oldest cache entry to use; 0 uses none
  Deadline deadline = Deadline::never();
  std::stop_token stop;  // cancels downloads, and the wait for another build of the same name
  // Whether the build is for a server's client. The service sets this. In a client's build, ADD does not use
  // the host's proxy, and cannot download if the build's guests have no network.
  bool for_client = false;
  bool keep_failed = false;
};

struct StepReport {
  size_t number = 0;  // from 1
  size_t total = 0;
  std::string title;
  bool cached = false;
};

// Details of a failed step. Its error's message begins with the step's place and title.
struct FailureReport {
  std::vector<std::string> last_lines;
  std::optional<vm::VmId> kept_vm;  // with `keep_failed`
  std::string place;                // as in its Instruction; empty if the service failed
};

struct Plan;

// Receives a build's progress. The methods are called on the thread that builds, and may throw to abort the
// build.
class Observer {
 public:
  virtual ~Observer() = default;
  // The steps are known, and none has run yet.
  virtual void planned(const Plan& /*plan*/) {}
  // The build has started a VM. The build removes that VM later, unless a FailureReport names it as kept.
  virtual void vm_started(const vm::VmId& /*id*/) {}
  // A step is about to run, or was found in the cache. Starting the service and taking the snapshot count as
  // the last step.
  virtual void step(const StepReport& /*report*/) {}
  // One line of what the current step printed, without its newline. The bytes come from the guest, and are
  // untrusted.
  virtual void output(std::string_view /*line*/) {}
  // A step has failed or cannot be planned, and its error is about to be thrown.
  virtual void failed(const FailureReport& /*report*/) {}
};

struct Result {
  store::RecordId id;
  store::RecordId image;
  std::vector<StepReport> steps;
  bool name_moved = false;
};

}  // namespace aenv::build
