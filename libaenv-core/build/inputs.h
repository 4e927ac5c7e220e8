#pragma once

#include "build/build_state.h"
#include "build/downloads.h"
#include "build/network.h"
#include "build/plan.h"

namespace aenv::build {

// The places that steps can copy or mount files from.
struct Sources {
  Tree* context = nullptr;
  const Plan& plan;
  // The resulting image of each stage that is done.
  std::vector<store::Entry> images;
};

// The inputs that determine what a step does to a disk. Files are read, and URLs downloaded, only when a
// method needs them.
class StepInputs {
 public:
  StepInputs(BuildState& state, const Sources& sources, const Step& step, const store::Record& below,
             const Network& network);

  // Two cache keys for the same step. The quick key hashes the metadata of context files and the layer
  // digests of stages. It is nullopt if the step takes no files, if a file has only just changed, or if a
  // download has no checksum. The exact key hashes the files' content.
  std::optional<Digest> quick_key();
  Digest exact_key();
  // Whether the step's files in the context are unchanged since this object first listed them.
  bool unchanged();

  // Returns the items that a COPY or ADD copies. They are valid only while this object exists.
  std::vector<Item> take_copied();
  // Returns the files for the RUN's mount at this index.
  const std::vector<Item>& bound(size_t position) { return selected(parts_.at(position)); }

 private:
  struct Part {
    const FileSource* files = nullptr;
    std::unique_ptr<Tree> disk;
    std::optional<std::vector<Item>> items;
  };

  std::vector<Item> select_files(Part& part);
  const std::vector<Item>& selected(Part& part);
  const std::vector<Item>& downloaded();
  [[nodiscard]] bool has_unpinned_download() const;

  BuildState& state_;
  const Sources& sources_;
  const Network& network_;
  const CopyStep* copy_;
  Digest common_;
  std::vector<Part> parts_;
  size_t selected_count_ = 0;  // in all parts
  std::optional<DownloadedFiles> downloads_;
};

}  // namespace aenv::build
