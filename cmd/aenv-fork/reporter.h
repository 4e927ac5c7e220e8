#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "matrix/runner.h"

namespace aenv::forks {

// Prints TAP in the order of the cells, as soon as that allows, and keeps a summary on a terminal.
class Reporter final : public matrix::Observer {
 public:
  explicit Reporter(const std::vector<matrix::Cell>& cells);
  ~Reporter() override;

  void on_clone_started(size_t position) override;
  void on_finished(size_t position, const matrix::CellResult& result) override;
  void on_warning(std::string_view message) override;

  // Never waits, not even for a reader of stdout that has stopped.
  void redraw();
  // Ends the TAP. If we failed before any clone started, there is none.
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
