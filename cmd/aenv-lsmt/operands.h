#pragma once

#include "cli/command.h"
#include "image/inspect/filesystem.h"
#include "image/inspect/subject.h"

namespace aenv::lsmt {

cli::Operand stack_operand();
inline const cli::Option kMemoryOption{"--memory", "", "a snapshot's memory instead of its disk"};

// Returns the layers that `words` name, which are one REF or a list of layer files. Throws kUsage for a word
// that names both a REF and a file.
inspect::Subject find_subject(const cli::Args& args, const std::vector<std::string>& words);
// Returns the layers that the operand STACK names.
inspect::Subject find_subject(const cli::Args& args);

// One of the disks that hold a guest's files.
struct MountedDisk {
  std::string path;  // empty for the root disk
  inspect::Subject subject;
};

// Returns the disk that `words` name, followed by the disks that --copy gave a snapshot's VM.
std::vector<MountedDisk> find_disks(const cli::Args& args, const std::vector<std::string>& words);
// Opens those disks as one tree, in which a disk's position is its MountNumber.
std::unique_ptr<inspect::FileSystem> open_tree(const std::vector<MountedDisk>& disks);

// Returns a layer's index, label and build step, such as "3 (5f70bf18a086, RUN make)".
std::string describe_layer(const inspect::Subject& subject, size_t index);

// Returns the range of the disk that --offset or --sector, and --length, select. Without --length, the range
// is `default_length_bytes` long if that is given, and otherwise reaches the end of the disk.
layer::ByteRange chosen_range(const cli::Args& args, uint64_t disk_bytes,
                              std::optional<uint64_t> default_length_bytes = std::nullopt);

// The destination that --output names. A regular file is replaced atomically by `commit`. Stdout, a pipe or a
// device is written in place.
class Destination {
 public:
  // If `word` is absent or "-", the destination is stdout. Refuses to overwrite one of `inputs`.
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
