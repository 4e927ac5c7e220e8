#pragma once

#include "build/downloads.h"
#include "build/network.h"
#include "build/plan.h"
#include "build/site.h"

namespace aenv::build {

// The files that steps can take.
struct Sources {
  Tree* context = nullptr;
  const Plan& plan;
  // The resulting image of each stage that is done.
  std::vector<store::Entry> images;
};

// All that decides what a step does to a disk. It reads files, and downloads, only when asked for them.
class StepInputs {
 public:
  StepInputs(Site& site, const Sources& sources, const Step& step, const store::Record& below,
             const Network& network);

  // Two cache keys for the same step. The quick key goes by files' times and stages' layers, and is empty
  // where those cannot be trusted. The exact key goes by the files' content.
  std::optional<Digest> quick_key();
  Digest exact_key();
  // Whether the context is still as it was when this object first looked.
  bool unchanged();

  // What a COPY or ADD copies. It lasts as long as this object.
  std::vector<Item> take_copied();
  // What the RUN's mount at this position binds.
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

  Site& site_;
  const Sources& sources_;
  const Network& network_;
  const CopyStep* copy_;
  Digest common_;
  std::vector<Part> parts_;
  size_t selected_count_ = 0;  // in all parts
  std::optional<DownloadedFiles> downloads_;
};

}  // namespace aenv::build
