#pragma once

#include "base/progress.h"
#include "base/text_set.h"
#include "storage/layer/writer.h"

namespace aenv::vm {

// Finds secrets on an ext4 disk, in all the forms of base/secret_forms.h, and overwrites them with as many
// other bytes. It works on blocks and not on files, so it also reaches deleted files and the journal.
class DiskBlanker {
 public:
  explicit DiskBlanker(const std::vector<std::string>& values);

  // Gives `writer` all that the layers of `disk` from `first` upwards map, without the secrets. What those
  // layers have overwritten is not copied. Text that the lower layers have at the same place is left as it
  // is.
  void rewrite(const layer::Stack& disk, size_t first, layer::LayerWriter& writer, Progress& progress) const;

 private:
  class Pass;

  TextSet pieces_;
  TextSet reversed_pieces_;
};

}  // namespace aenv::vm
