#pragma once

#include "cli/command.h"
#include "storage/store/record.h"

namespace aenv::cli {

// The layers that a STACK operand names, bottom first.
struct StackOperand {
  std::vector<Path> paths;
  std::optional<store::LayerList> recorded;  // set only if the operand was a REF
  store::RecordId id;                        // set only if the operand was a REF
};

// Resolves `words`, which are one REF or a list of layer files. Throws kUsage for a word that names both a
// REF and a file. Layer files can be resolved without a state directory.
StackOperand resolve_stack(const Args& args, const std::vector<std::string>& words);

// Call this in a command that outputs or serves a stack's data. Throws kDamaged if `words` is a REF with a
// layer that does not match its digest. Layers that are given as files are not checked, so a user can name
// the files to rescue what remains of a damaged stack.
void verify_stack(const Args& args, const std::vector<std::string>& words);

// Returns the layers of a REF's disk, or of its memory if the command was given --memory.
StackOperand resolve_ref_stack(const Args& args, const std::string& ref);

}  // namespace aenv::cli
