#pragma once

#include "cli/command.h"
#include "storage/store/catalog.h"

// What aenv-store and aenv-snap share.
namespace aenv::cli {

enum class RecordKinds { kAll, kSnapshots };

// The subcommands `ls`, `inspect` and `rm`, with examples that name `program`.
Command list_records_command(std::string_view program, RecordKinds kinds);
Command inspect_record_command(std::string_view program, RecordKinds kinds);
Command remove_records_command(std::string_view program, RecordKinds kinds);

}  // namespace aenv::cli
