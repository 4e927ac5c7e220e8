#pragma once

#include <variant>

#include "base/digest.h"
#include "build/mode_change.h"
#include "build/selection.h"
#include "guest/init/build_jobs.h"

// The instructions that change the disk, with their variables expanded. Each makes one layer.
namespace aenv::build {

// A position in Plan::stages.
enum class StageIndex : size_t {};

struct FileSource {
  std::optional<StageIndex> stage;  // else the context
  Selector selector;
};

struct Mount {
  enum class Type { kBind, kCache, kSecret, kTmpfs, kScript };

  Type type = Type::kBind;
  guest::StepMount place;  // all but its source; a secret may have no target
  std::string id;          // of a cache or a secret
  std::string variable;    // the environment variable that holds a secret
  std::string text;        // of a script; the options of a tmpfs
  FileSource files;        // of a bind, or that a cache begins with
};

struct RunStep {
  guest::StepRequest request;                // without its mounts
  std::vector<std::string> proxy_variables;  // these are not part of the cache key
  std::vector<Mount> mounts;
};

struct Download {
  std::string url;
  std::string file_name;
  std::optional<Digest> checksum;
  bool unpack = false;
  size_t patterns_before = 0;  // how many of the instruction's other sources are copied first
};

struct CopyStep {
  FileSource files;
  bool unpack = false;  // whether the tar archives among `files` are unpacked
  std::vector<std::pair<std::string, std::string>> documents;  // name and content
  std::vector<Download> downloads;
  guest::PlaceRequest place;
  ModeChange chmod;
};

struct FolderStep {
  std::vector<std::string> paths;
  std::string owner;
  bool may_be_files = false;  // a path that is something other than a folder already stays so
};

struct Step {
  using Action = std::variant<RunStep, CopyStep, FolderStep>;

  std::string place;
  std::string title;
  Action action;
};

}  // namespace aenv::build
