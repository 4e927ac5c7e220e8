#include "image/kernel/verification.h"

#include "base/damage.h"
#include "base/file_identity.h"
#include "base/sha256.h"
#include "image/kernel/layout.h"

namespace aenv::kernel {
namespace {

std::string stamp_of(const Kernel& kernel) {
  std::vector<Path> files = kernel.modules;
  files.push_back(kernel.image);
  if (kernel.module_disk) files.push_back(kernel.module_disk->file);
  std::string stamp;
  for (const Path& file : files)
    stamp += FileIdentity::of(file).value_or(FileIdentity()).content_stamp() + "\n";
  return stamp;
}

}  // namespace

void verify(const Path& folder) try {
  const Kernel kernel = load(folder);
  std::string listing = layout::listing_line(layout::kImage, sha256_file(kernel.image));
  for (const Path& module : kernel.modules)
    listing += layout::listing_line(module.stem().native(), sha256_file(module));
  if (const auto& disk = kernel.module_disk) {
    if (sha256_file(disk->file) != disk->digest) fail(ErrorCode::kDamaged, "its modules are damaged");
    listing += layout::listing_line(layout::kModuleDisk, disk->digest);
  }
  if (sha256(listing).hex() != folder.filename()) fail(ErrorCode::kDamaged, "it does not match its ID");
} catch (const Error& error) {
  if (!is_damage(error) && error.code() != ErrorCode::kNotFound) throw;
  fail(ErrorCode::kDamaged, "kernel {}: {}; import it again", folder.filename().native().substr(0, 12),
       error.what());
}

void verify_before_boot(const store::Store& store, const Path& image) {
  const Path folder = image.parent_path();
  if (folder.parent_path() != layout::kernels(store)) return;
  const Path note = layout::verified_note(store, folder);
  const std::string stamp = stamp_of(load(folder));
  if (read_file_if_exists(note) == stamp) return;
  verify(folder);
  make_directories(note.parent_path());
  write_file_atomically(note, stamp, Durability::kCrash);
}

}  // namespace aenv::kernel
