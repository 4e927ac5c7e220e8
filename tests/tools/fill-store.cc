// Usage: fill-store DIR COUNT
// Fills a state directory with images, unsynced, for measuring at scale. Each has one small layer of its own
// over four that all share, and a configuration of the usual size. Every second one is named "image-N".

#include "base/sha256.h"
#include "base/units.h"
#include "cli/command.h"
#include "storage/store/catalog.h"

namespace aenv {
namespace {

void write_plainly(const Path& path, std::string_view content) {
  write_all(open_file(path, O_WRONLY | O_CREAT).get(), as_bytes(content), path.native());
}

store::LayerRef add_layer(const store::Store& store, const std::string& content) {
  const Digest digest = sha256(content);
  write_plainly(store.layer_path(digest), content);
  return {digest, content.size(), "RUN make " + content};
}

int fill(const cli::Args& args) {
  const store::Store store = store::Store::open(args.operand("DIR"));
  store::Record record{.oci_config = std::string(2 * kKiB, 'x')};
  for (const char* shared : {"a", "b", "c", "d", "a"}) record.disk.push_back(add_layer(store, shared));
  for (uint64_t i = 0, count = parse_count(args.operand("COUNT"), 1, 10'000'000); i < count; ++i) {
    record.disk.back() = add_layer(store, std::to_string(i));
    record.origin.created = timestamp_now();
    const std::string text = store::encode_record(record);
    const store::RecordId id = store::id_of_record(text);
    write_plainly(store.images() / store::record_file_name(id), text);
    if (i % 2 == 0) write_plainly(store.names() / fmt::format("image-{}", i), id.hex() + "\n");
  }
  return 0;
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  return aenv::cli::run({.name = "fill-store", .operands = {{"DIR"}, {"COUNT"}}, .run = aenv::fill}, argc,
                        argv);
}
