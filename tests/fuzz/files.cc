// Parsers of whole files.

#include "base/text.h"
#include "build/dockerfile.h"
#include "build/plan.h"
#include "fuzz/target.h"
#include "image/lazy/trace.h"
#include "storage/layer/blob.h"
#include "storage/layer/compress.h"
#include "storage/layer/crc32c.h"
#include "storage/layer/writer.h"

namespace aenv::fuzz {
namespace {

using namespace aenv::layer;

constexpr uint64_t kMaxReadBytes = 16 * kKiB;

class TextSource final : public ByteSource {
 public:
  explicit TextSource(std::string_view bytes) : bytes_(bytes) {}
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] uint64_t size_bytes() const override { return bytes_.size(); }
  void read(uint64_t offset_bytes, MutableBytes buffer) const override {
    check_read(*this, offset_bytes, buffer.size());
    bytes_.copy(reinterpret_cast<char*>(buffer.data()), buffer.size(), offset_bytes);
  }

 private:
  std::string bytes_;
  std::string name_ = "input";
};

template <typename Write>
std::string written_by(Write&& write) {
  const UniqueFd file = make_memory_file("seed");
  write(file.get());
  return read_file(fd_path(file.get()));
}

std::string small_layer(uint64_t sectors) {
  return written_by([&](int fd) {
    LayerWriter writer(fd, "seed", {.virtual_size_bytes = kMiB});
    for (uint64_t i = 0; i < sectors; ++i)
      writer.write(5 * i * kSectorBytes, as_bytes(std::string(kSectorBytes, static_cast<char>('a' + i))));
    writer.zero(64 * kKiB, 8 * kKiB);
    writer.seal();
  });
}

std::string compressed(const std::string& contents, const CompressOptions& options) {
  return written_by([&](int fd) { compress(TextSource(contents), fd, "seed", options); });
}

void read_layer(std::string_view input) {
  const Layer layer = Layer::open(Blob::open(std::make_shared<TextSource>(input)).contents);
  Sector end;
  for (const Extent& extent : layer.extents()) {
    require(extent.offset >= end, "the extents of a layer ascend");
    end = extent.offset + extent.length;
  }
  const Stack stack = Stack({layer}).with(layer);
  std::vector<std::byte> buffer;
  for (const Extent& extent : stack.extents()) {
    buffer.resize(std::min(extent.length.bytes() + kSectorBytes, kMaxReadBytes));
    stack.read_padded(extent.offset.bytes(), buffer);
  }
}

void read_zfile(std::string_view input) {
  const ZFileSource file(std::make_shared<TextSource>(input));
  std::vector<std::byte> buffer(std::min(file.size_bytes(), kMaxReadBytes));
  for (const uint64_t offset : {uint64_t{0}, (file.size_bytes() - buffer.size()) / 3}) {
    const ByteRange needed = file.stored_range({offset, buffer.size()});
    require(needed.offset_bytes + needed.length_bytes <= input.size(), "a ZFile's blocks lie in it");
    file.read(offset, buffer);
  }
  file.read(file.size_bytes() - buffer.size(), buffer);
  file.check_trailer();
}

std::vector<std::string> zfile_seeds() {
  std::vector<std::string> seeds;
  for (const Compression compression : {Compression::kLz4, Compression::kZstd}) {
    seeds.push_back(compressed(small_layer(3), {.compression = compression}));
    // Old writers left out the sums of the header and the table, which would stop most changes at the door.
    std::string old = seeds.back();
    for (char* place : {old.data(), &old[old.size() - ZFileHeader::kBytes]}) {
      ZFileHeader::Block block;
      std::memcpy(block.data(), place, block.size());
      ZFileHeader header = ZFileHeader::decode(block);
      header.flags &= ~ZFileHeader::kHasChecksums;
      std::memcpy(place, header.encode().data(), block.size());
    }
    seeds.push_back(old);
  }
  return seeds;
}

void read_trace(std::string_view input) {
  // Its author can always make the checksum fit.
  constexpr size_t kChecksumAt = 16, kHeaderSize = 24;
  std::string bytes(input);
  if (bytes.size() >= kHeaderSize)
    store_le(&as_mutable_bytes(bytes)[kChecksumAt], raw_crc32c(0, as_bytes(bytes).subspan(kHeaderSize)));
  lazy::Trace trace = lazy::decode_trace(bytes);
  // The writer leaves out empty reads, and cuts up long ones.
  std::erase_if(trace, [](const lazy::TracedRead& read) { return read.range.length_bytes - 1 >= kMiB; });
  require(lazy::decode_trace(lazy::encode_trace(trace)) == trace, "a trace survives being written again");
}

// A context in which every path is a folder.
class AnyPath final : public build::Tree {
 public:
  build::TreeEntry root() override { return {.mode = S_IFDIR}; }
  std::vector<std::string> names(const build::TreeEntry& /*folder*/) override { return {}; }
  std::optional<build::TreeEntry> child(const build::TreeEntry& folder, const std::string& name) override {
    return build::TreeEntry{.path = build::join_path(folder.path, name), .mode = S_IFDIR};
  }
  image::StreamPtr open(const build::TreeEntry& /*file*/) override {
    throw std::logic_error("a plan reads no file");
  }
  [[nodiscard]] std::string explain_absence(const std::string& /*path*/) const override {
    return "is absent";
  }
};

void plan_dockerfile(std::string_view input) {
  AnyPath context;
  build::PlanInput known{.context = &context};
  known.has_secret = [](const std::string& id) { return id == "token"; };
  known.find_base = [](const std::string&, const std::string&) {
    return store::Entry{.record = {.defaults = {.env = {"PATH=/bin"}}}};
  };
  const build::Recipe recipe = build::parse_dockerfile(input, "input");
  for (const build::Instruction& instruction : recipe.instructions)
    require(instruction.title().find('\n') == std::string::npos, "a title is one line");
  build::make_plan(recipe, known);
}

std::vector<std::string> dockerfile_seeds() {
  return {R"(ARG BASE=box
FROM ${BASE:-other} AS first
ENV A="one two" B=${A#o*} C=${A/o/x} D=${PATH%%n}
WORKDIR /work/$A
RUN --mount=type=cache,target=/cache --mount=type=secret,id=token make \
  # a comment
  all
COPY --chown=1:2 --chmod=u+x,go-w a* b /to/
FROM first
COPY --from=first /work /work
EXPOSE 80/tcp 53/udp
LABEL a=b "c d"='e'
HEALTHCHECK --interval=5s CMD ["true"]
SHELL ["/bin/sh", "-ec"]
USER user:staff
VOLUME ["/data"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["serve"]
CMD --port 80
)",
          "FROM box\nRUN <<-ONE cat && <<'TWO' cat\n\t$HOME\nONE\n$x\nTWO\nCOPY <<F /f\n${A:+b}\nF\n",
          "\xef\xbb\xbf# escape=`\r\nfrom box\r\nrun a `\r\n b\r\n",
          std::string("\xff\xfe"
                      "F\0R\0O\0M\0 \0a\0",
                      14)};
}

}  // namespace

std::vector<Target> file_targets() {
  return {
      {"lsmt",
       [] {
         return std::vector{small_layer(0), small_layer(3), compressed(small_layer(1), {.tar = true})};
       },
       read_layer},
      {"zfile", zfile_seeds, read_zfile},
      {"trace",
       [] {
         return std::vector{lazy::encode_trace({}),
                            lazy::encode_trace({{0, {0, 512}}, {2, {4096, 2 * kMiB}}})};
       },
       read_trace},
      {"dockerfile", dockerfile_seeds, plan_dockerfile},
  };
}

}  // namespace aenv::fuzz
