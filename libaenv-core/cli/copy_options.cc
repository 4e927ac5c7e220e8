#include "cli/copy_options.h"

namespace aenv::cli {

std::vector<Option> copy_options() { return {}; }

std::shared_ptr<service::HostCopies> parse_copies(const Args& /*args*/) { return nullptr; }

}  // namespace aenv::cli
