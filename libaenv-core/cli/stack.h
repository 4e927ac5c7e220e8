#pragma once

#include "cli/command.h"
#include "storage/store/record.h"

namespace aenv::cli {

// What a STACK stands for, bottom first.
struct StackOperand {
  std::vector<Path> paths;
  std::optional<store::LayerList> recorded;  // if it was a REF
  store::RecordId id;                        // likewise
};

// Takes one REF, or else layer files. A word that is both is kUsage. Files alone need no state directory.
StackOperand resolve_stack(const Args& args, const std::vector<std::string>& words);

// For a command that hands on a stack's bytes. Throws kDamaged if it is a REF with a layer that does not
// match its digest. Layer files are taken as they are, which is the way to rescue what is left.
void verify_stack(const Args& args, const std::vector<std::string>& words);

// A REF's disk, or its memory if the command was given --memory.
StackOperand resolve_ref_stack(const Args& args, const std::string& ref);

}  // namespace aenv::cli
