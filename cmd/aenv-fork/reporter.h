#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "matrix/runner.h"

namespace aenv::forks {

// Prints the results as TAP in the order of the cells, each as soon as all earlier cells have finished. If
// stderr is a terminal, it also shows a status line there.
class Reporter final : public matrix::Observer {
 public:
  explicit Reporter(const std::vector<matrix::Cell>& cells);
  ~Reporter() override;

  void on_clone_started(size_t position) override;
  void on_finished(size_t position, const matrix::CellResult& result) override;
  void on_warning(std::string_view message) override;

  // Redraws the status line. It does nothing if another thread holds the mutex, so it does not block even if
  // that thread is stuck writing to stdout.
  void redraw();
  // Prints the rest of the TAP output, which ends with "Bail out!" if `trouble` is set. If `trouble` is set
  // and no clone ever started, it prints no TAP at all.
  void finish(const std::optional<std::string>& trouble);

  // Call these two only once every cell has finished.
  [[nodiscard]] const std::vector<matrix::CellResult>& results() const { return results_; }
  [[nodiscard]] const matrix::Tally& tally() const { return tally_; }

 private:
  void print_what_is_due();

  const std::vector<matrix::Cell>& cells_;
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
