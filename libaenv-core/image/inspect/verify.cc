#include "image/inspect/verify.h"

#include <set>

#include "base/sha256.h"
#include "image/inspect/block_use.h"

namespace aenv::inspect {
namespace {

using layer::ByteRange;

// Runs `work`, and returns the message of any damage that it meets.
template <typename Work>
std::optional<std::string> damage_in(Work work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDamaged && error.error_number() != EIO) throw;
    return error.what();
  }
}

// Whether `digest` is that of the blob's stored bytes, and not of its unpacked contents. A layer that another
// program compressed is stored unchanged, under the digest of its compressed bytes.
bool is_named_as_stored(const layer::Blob& blob, const Digest& digest) {
  if (blob.contents == blob.stored) return false;
  Sha256 hasher;
  std::vector<std::byte> buffer;
  for (uint64_t at = 0; at < blob.stored->size_bytes(); at += buffer.size()) {
    buffer.resize(std::min(kMiB, blob.stored->size_bytes() - at));
    blob.stored->read(at, buffer);
    hasher.update(buffer);
  }
  return hasher.finish() == digest;
}

class Verifier {
 public:
  explicit Verifier(Progress& progress) : progress_(progress) {}

  Verification run(const Subject& subject, bool check_filesystem) {
    for (size_t index = 0; index < subject.size(); ++index) check_layer(subject[index], index);
    if (layers_.size() < subject.size()) return std::move(result_);
    const layer::Stack stack(layers_);
    remark_on(stack);
    place_faults(stack);
    if (!result_.faults.empty()) {
      // If the filesystem does not open, the files stay unknown.
      damage_in([&] { name_files(stack); });
    } else if (check_filesystem) {
      if (auto damage = damage_in([&] { read_filesystem(stack); }))
        result_.faults.push_back({.message = *damage});
    }
    return std::move(result_);
  }

 private:
  void add_fault(size_t index, std::string message, std::optional<ByteRange> contents = std::nullopt) {
    if (contents) suspect_contents_[result_.faults.size()] = *contents;
    result_.faults.push_back({.layer = index, .message = std::move(message)});
  }

  void check_layer(const InspectedLayer& inspected, size_t index) {
    layer::Blob blob;
    if (auto damage = damage_in([&] { blob = layer::Blob::open(inspected.open()); }))
      return add_fault(index, *damage);
    const size_t earlier_faults = result_.faults.size();
    progress_.begin(fmt::format("checking layer {}", index), blob.contents->size_bytes(),
                    Progress::Unit::kBytes);
    const Digest digest = read_contents(blob, index, inspected.recorded.has_value());
    const bool readable = result_.faults.size() == earlier_faults;
    if (inspected.recorded && readable && digest != inspected.recorded->digest &&
        !is_named_as_stored(blob, inspected.recorded->digest)) {
      add_fault(index, fmt::format("{}: does not match its digest", blob.contents->name()),
                ByteRange{0, blob.contents->size_bytes()});
    }
    if (auto damage = blob.zfile ? damage_in([&] { blob.zfile->check_trailer(); }) : std::nullopt) {
      add_fault(index, *damage, ByteRange{});
    }
    const auto damage = damage_in([&] { layers_.push_back(layer::Layer::open(blob.contents)); });
    if (damage && readable) add_fault(index, *damage);
  }

  Digest read_contents(const layer::Blob& blob, size_t index, bool hash) {
    const uint64_t size = blob.contents->size_bytes();
    Sha256 hasher;
    std::vector<std::byte> buffer;
    for (uint64_t at = 0; at < size; at += buffer.size()) {
      buffer.resize(std::min(kMiB, size - at));
      if (damage_in([&] { blob.contents->read(at, buffer); }))
        find_bad_blocks(blob, index, {at, buffer.size()});
      if (hash) hasher.update(buffer);
      progress_.advance(buffer.size());
    }
    result_.checked_bytes += size;
    return hasher.finish();
  }

  // Reads a range block by block to find the damage. Adjacent bad blocks are reported as one fault.
  void find_bad_blocks(const layer::Blob& blob, size_t index, ByteRange range) {
    std::vector<std::byte> block(blob.zfile ? blob.zfile->header().block_bytes : layer::kPageBytes);
    for (uint64_t at = range.offset_bytes; at < range.end_bytes(); at += block.size()) {
      block.resize(std::min(block.size(), range.end_bytes() - at));
      const auto damage = damage_in([&] { blob.contents->read(at, block); });
      if (!damage) continue;
      const auto last = suspect_contents_.rbegin();
      if (last == suspect_contents_.rend() || result_.faults[last->first].layer != index ||
          last->second.end_bytes() != at) {
        add_fault(index, *damage, ByteRange{at, 0});
      }
      ByteRange& contents = suspect_contents_.rbegin()->second;
      contents.length_bytes += block.size();
      result_.faults.back().stored = blob.stored_range(contents);
    }
  }

  void remark_on(const layer::Stack& stack) {
    for (size_t i = 0; i < stack.layers().size(); ++i) {
      const layer::Layer& layer = stack.layers()[i];
      if (auto remark = remark_on_portability(layer)) result_.remarks.push_back(std::move(*remark));
      const layer::Uuid parent = layer.header().parent_uuid;
      const layer::Uuid below = i > 0 ? stack.layers()[i - 1].trailer().uuid : layer::Uuid();
      if (!parent.is_none() && !below.is_none() && parent != below) {
        result_.remarks.push_back(fmt::format("{}: was made on top of {}, and lies on {}", layer.name(),
                                              parent.to_string(), below.to_string()));
      }
    }
  }

  // Translates each fault's range in its layer's file to ranges on the disk.
  void place_faults(const layer::Stack& stack) {
    const std::vector<layer::Extent> extents = stack.extents();
    for (const auto& [position, contents] : suspect_contents_) {
      Fault& fault = result_.faults[position];
      std::vector<ByteRange> disk;
      for (const layer::Extent& extent : extents) {
        if (extent.layer != fault.layer || extent.zeroed) continue;
        const uint64_t start = extent.file_offset.bytes();
        const uint64_t from = std::max(start, contents.offset_bytes);
        const uint64_t to = std::min(start + extent.length.bytes(), contents.end_bytes());
        if (from < to) disk.push_back({extent.offset.bytes() + (from - start), to - from});
      }
      fault.disk = layer::coalesce(std::move(disk));
    }
  }

  void name_files(const layer::Stack& stack) {
    std::vector<ByteRange> all;
    for (const Fault& fault : result_.faults)
      all.insert(all.end(), fault.disk.value().begin(), fault.disk->end());
    FileSystem filesystem(stack);
    const std::vector<BlockUse> uses =
        find_block_uses(filesystem, layer::coalesce(all), [](const auto&...) {});
    for (Fault& fault : result_.faults) {
      std::set<std::string> files;
      for (const BlockUse& use : uses) {
        if (use.role != BlockUse::Role::kStructure && !layer::intersect(*fault.disk, use.disk).empty())
          files.insert(use.name);
      }
      fault.files.emplace(files.begin(), files.end());
    }
  }

  void read_filesystem(const layer::Stack& stack) {
    if (!FileSystem::is_on(stack)) return;
    FileSystem filesystem(stack);
    progress_.begin("checking files", 0, Progress::Unit::kItems);
    walk(
        filesystem,
        [&](const File& file) {
          filesystem.placement(file.inode);
          filesystem.attributes(file.inode);
          progress_.advance(1);
        },
        [&](const std::string& path, InodeNumber, const Error& error) {
          result_.faults.push_back({.message = error.what(), .files = std::vector{path}});
        });
  }

  Progress& progress_;
  Verification result_;
  std::vector<layer::Layer> layers_;  // the layers that could be opened
  // Maps an index into result_.faults to the range of the decompressed layer that the fault affects.
  std::map<size_t, ByteRange> suspect_contents_;
};

}  // namespace

std::optional<std::string> remark_on_portability(const layer::Layer& layer) {
  if (layer.trailer().index_entries <= layer::kMaxPortableEntries) return std::nullopt;
  return fmt::format("{}: has {} index entries, and containerd/overlaybd reads at most {}", layer.name(),
                     layer.trailer().index_entries, layer::kMaxPortableEntries);
}

Verification verify(const Subject& subject, bool check_filesystem, Progress& progress) {
  return Verifier(progress).run(subject, check_filesystem);
}

}  // namespace aenv::inspect
