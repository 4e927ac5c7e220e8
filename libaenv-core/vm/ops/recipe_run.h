#pragma once

#include "guest/protocol/session.h"
#include "storage/store/recipe.h"
#include "vm/model/record.h"

namespace aenv::vm {

// How long a recipe's init may take to come up, and then its service to be ready.
struct RecipeTimeout {
  Milliseconds each{0};
  std::string_view knob;  // what the user can raise, such as "--ready-timeout"

  // For a recipe that a start runs. This host may be far slower than the one that built the template, so the
  // setting boot-timeout can lengthen the recipe's own timeout.
  static RecipeTimeout for_start(const store::Settings& settings, const store::Recipe& recipe);
};

// Carries out a recipe in a guest that has just booted.
class RecipeRun {
 public:
  // No wait goes on beyond `deadline`, which is that of a whole build.
  RecipeRun(store::Store store, VmId vm, store::Recipe recipe, RecipeTimeout timeout,
            Deadline deadline = Deadline::never());

  // Starts the init, then the service, and returns once the service is ready.
  void run(Progress& progress);
  // Like `run`, but the error is a whole report: it names the service, and ends with its last output.
  void run_or_explain(Progress& progress);

  // Whether there is a start command, and the run came as far as that.
  [[nodiscard]] bool has_reached_start() const { return reached_start_; }
  // Passes on what the start command has printed so far.
  void read_start_output(const std::function<void(std::string_view)>& on_output) const;
  // The end of what the ready check printed, if it failed when it last ran.
  [[nodiscard]] const std::string& check_output() const { return check_output_; }
  // Whether the guest has sent anything through its network card since it booted.
  [[nodiscard]] bool has_used_network();

 private:
  [[nodiscard]] agent::Run command(const std::vector<std::string>& argv) const;
  [[nodiscard]] Deadline next_deadline() const;
  [[noreturn]] void time_out(std::string_view what, std::string_view reason) const;
  void start_init();
  void start_service();
  bool is_start_running();
  agent::Exit attempt(const agent::Run& run, Deadline deadline);
  std::optional<std::string> why_ports_not_ready(Deadline deadline);
  std::optional<std::string> why_not_ready(Deadline deadline);
  void wait_until_ready();

  const store::Store store_;
  const VmId vm_;
  const store::Recipe recipe_;
  const RecipeTimeout timeout_;
  const Deadline deadline_;
  bool reached_start_ = false;
  std::optional<agent::CommandId> started_;
  std::string check_output_;
  std::set<uint16_t> open_ports_;
  Deadline ports_settled_ = Deadline::never();
};

// Returns "the network policy denied ..." with the destinations that the VM was denied since the last call,
// or an empty string if there were none.
std::string describe_denials(const store::Store& store, const VmId& id);

// Runs a trivial command in the guest, so that the user's first command is faster: the shell and the C
// library are then in the guest's page cache, and their pages are mapped in the VMM.
void warm_up(const store::Store& store, const VmId& id);

}  // namespace aenv::vm
