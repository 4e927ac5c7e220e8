#pragma once

#include "cli/command.h"
#include "image/inspect/subject.h"

namespace aenv::lsmt {

cli::Operand stack_operand();
inline const cli::Option kMemoryOption{"--memory", "", "a snapshot's memory instead of its disk"};

// One REF, or layer files. A word that is both is kUsage.
inspect::Subject find_subject(const cli::Args& args, const std::vector<std::string>& words);
// The subject of the operand STACK.
inspect::Subject find_subject(const cli::Args& args);

// "3 (5f70bf18a086, RUN make)".
std::string describe_layer(const inspect::Subject& subject, size_t index);

// The part of the disk that --offset and --length choose. Without --length it is `default_length_bytes` long,
// or reaches to the end.
layer::ByteRange chosen_range(const cli::Args& args, uint64_t disk_bytes,
                              std::optional<uint64_t> default_length_bytes = std::nullopt);

// Where --output sends bytes. A file appears whole or not at all; stdout, a pipe or a device is written in
// place.
class Destination {
 public:
  // No word, or "-", is stdout. Refuses to overwrite one of `inputs`.
  Destination(const std::optional<std::string>& word, const inspect::Subject& inputs);

  [[nodiscard]] int fd() const { return file_ ? file_->fd() : stream_ ? stream_.get() : STDOUT_FILENO; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_file() const { return file_.has_value(); }
  void commit(Durability durability);

 private:
  std::string name_ = "stdout";
  std::optional<AtomicFile> file_;
  UniqueFd stream_;
};

}  // namespace aenv::lsmt
