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
  std::optional<StageIndex> stage;  // nullopt for the context
  Selector selector;
};

struct Mount {
  enum class Type { kBind, kCache, kSecret, kTmpfs, kScript };

  Type type = Type::kBind;
  guest::StepMount place;  // complete except for `source`; a secret may have no target
  std::string id;          // of a cache or a secret
  std::string variable;    // the environment variable that holds a secret
  std::string text;        // a script's content, or the options of a tmpfs
  FileSource files;        // the files of a bind mount, or the initial content of a cache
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
  bool may_be_files = false;  // if a path already exists and is not a folder, leave it as it is
};

struct Step {
  using Action = std::variant<RunStep, CopyStep, FolderStep>;

  std::string place;
  std::string title;
  Action action;
};

}  // namespace aenv::build
