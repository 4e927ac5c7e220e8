#pragma once

#include <memory>
#include <span>
#include <vector>

#include "storage/layer/format.h"
#include "storage/layer/source.h"

namespace aenv::layer {

// A sealed LSMT layer whose header, trailer and index have been checked. It is immutable, and its copies
// share the source and the index.
class Layer {
 public:
  // Throws kDamaged for any fault in the layer's bytes, with a message that begins with the source's name.
  static Layer open(const Path& path);
  static Layer open(std::shared_ptr<const ByteSource> source);
  // Makes a layer of data whose index is stored elsewhere and has been checked. `header` serves as the
  // trailer too.
  static Layer from_parts(std::shared_ptr<const ByteSource> source, const Header& header,
                          std::vector<Extent> extents);

  [[nodiscard]] const ByteSource& source() const { return *contents_->source; }
  [[nodiscard]] const std::string& name() const { return source().name(); }
  [[nodiscard]] const Header& header() const { return contents_->header; }
  [[nodiscard]] const Header& trailer() const { return contents_->trailer; }
  // 0 means that the disk has the size that the layers below give it.
  [[nodiscard]] uint64_t virtual_size_bytes() const { return trailer().virtual_size_bytes; }
  // The index without its padding: ascending, with no overlap.
  [[nodiscard]] std::span<const Extent> extents() const { return contents_->extents; }
  // How much data the index points to.
  [[nodiscard]] uint64_t data_bytes() const;

 private:
  struct Contents {
    std::shared_ptr<const ByteSource> source;
    Header header;
    Header trailer;
    std::vector<Extent> extents;
  };
  explicit Layer(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

// The first two steps of Layer::open, with which a tool can show the header or trailer of a damaged file.
Header read_header(const ByteSource& source);
Header read_trailer(const ByteSource& source);

}  // namespace aenv::layer
