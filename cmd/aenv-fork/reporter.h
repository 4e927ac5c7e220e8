#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "matrix/runner.h"

namespace aenv::forks {

enum class Format { kTap, kJson };

// Prints the results in the order of the cells: as TAP, each as soon as all earlier cells have finished, or
// as JSON at the end. Streamed output goes to stderr. If that is a terminal, it also has a status line.
class Reporter final : public matrix::Observer {
 public:
  Reporter(const std::vector<matrix::Cell>& cells, Format format);
  ~Reporter() override;

  void on_clone_started(size_t position) override;
  void on_output(size_t position, const std::vector<std::string>& lines) override;
  void on_finished(size_t position, matrix::CellResult result) override;
  void on_warning(std::string_view message) override;

  // Redraws the status line. It does nothing if another thread holds the mutex, so it does not block even if
  // that thread is stuck writing to stdout.
  void redraw();
  // Takes the kept VMs out of the results, since they have been removed after all.
  void forget_kept_vms();
  // Prints the rest of the TAP output, which ends with "Bail out!" if `trouble` is set. If `trouble` is set
  // and no clone ever started, it prints no TAP at all.
  void finish(const std::optional<std::string>& trouble);

  // Call these two only once every cell has finished.
  [[nodiscard]] const std::vector<matrix::CellResult>& results() const { return results_; }
  [[nodiscard]] const matrix::Tally& tally() const { return tally_; }

 private:
  void print_what_is_due();
  void print_remains() const;

  const std::vector<matrix::Cell>& cells_;
  const Format format_;
  const Clock::time_point began_ = Clock::now();
  // Guards the members below, so that the cells' threads print each result once and in order.
  std::mutex mutex_;
  bool live_;
  bool began_tap_ = false;
  matrix::Tally tally_;
  std::map<size_t, Clock::time_point> running_;
  std::vector<matrix::CellResult> results_;
  std::vector<bool> finished_;
  size_t printed_ = 0;
};

}  // namespace aenv::forks
