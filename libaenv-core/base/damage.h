#pragma once

#include "base/error.h"

namespace aenv {

// Whether an error in reading a stored file means that the file is bad: its contents are invalid, or the disk
// gave an I/O error.
inline bool is_damage(const Error& error) {
  return error.code() == ErrorCode::kDamaged || error.error_number() == EIO;
}

}  // namespace aenv
