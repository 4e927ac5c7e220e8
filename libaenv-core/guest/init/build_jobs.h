#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// What aenv-build asks of the agent, as the builtin "build". The structs are sent in the encoding of
// agent::encode.
//
//   build run              runs the StepRequest on its stdin, and exits as the command does
//   build place REQUEST    unpacks the archive on its stdin as that PlaceRequest says
//   build freeze | thaw    flushes the root filesystem and blocks writes to it; allows them again
//   build free-space       prints "OFFSET LENGTH", in bytes, for each unused range of that disk
//   build listening PORT   exits 0 if something listens on that TCP port, and else 1
//   build used-network     exits 0 if the guest has sent a packet through its network card, and else 1
namespace aenv::guest {

struct StepMount {
  enum class Kind : uint64_t {
    kFile = 0,    // `source` is its content, which stays in memory
    kBind = 1,    // `source` is a path; if that is missing, it is made as a folder
    kMemory = 2,  // `source` holds the options of a tmpfs
  };

  Kind kind = Kind::kFile;
  std::string source;
  std::string target;
  bool read_only = false;
  // The mode and owner of a file or folder that is made as the source.
  uint32_t permissions = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;

  void visit(auto&& field) {
    field(1, kind), field(2, source), field(3, target), field(4, read_only);
    field(5, permissions), field(6, uid), field(7, gid);
  }
};

struct StepRequest {
  std::vector<std::string> argv;
  std::vector<std::string> env;  // a later entry overrides an earlier one
  std::string working_dir;
  std::string user;
  bool offline = false;
  std::vector<std::string> mounts;  // each an encoded StepMount

  void visit(auto&& field) {
    field(1, argv), field(2, env), field(3, working_dir), field(4, user), field(5, offline), field(6, mounts);
  }
};

// The archive of a copy is in pax format, with four kinds of name.
//
//   tree        makes the destination a folder
//   tree/PATH   goes to PATH in the destination
//   way/PATH    is a folder that is copied only for the sake of something within it; if it exists
//               already, it keeps its owner
//   file/NAME   goes to NAME in the destination if that is a folder, and else to the destination itself
constexpr std::string_view kTreeTop = "tree";
constexpr std::string_view kParentFolders = "way";
constexpr std::string_view kSingleFiles = "file";

struct PlaceRequest {
  enum class Action : uint64_t {
    kCopy = 0,
    kMirror = 1,      // a copy in which "tree" also gives the destination its mode and owner
    kUnpack = 2,      // the archive is any tar file, and the destination is its root
    kMakeFolder = 3,  // there is no archive
    kMakeVolume = 4,  // like kMakeFolder, but anything that is at the destination already is accepted
  };

  std::string destination;
  bool is_folder = false;       // the destination is a folder, which is made if the archive holds anything
  std::string owner;            // USER[:GROUP] for all that is made; if empty, the archive's owners
  bool through_mounts = false;  // if false, all goes to the root disk, even under /dev and to /etc/hosts
  Action action = Action::kCopy;
  uint32_t folder_permissions = 0755;  // of the destination and the folders above it, where they are made
  // As for COPY --link: the files are arranged as if the disk were empty, and then replace whatever is in
  // their way. No link on the disk is followed.
  bool overlays = false;

  void visit(auto&& field) {
    field(1, destination), field(2, is_folder), field(3, owner), field(4, through_mounts);
    field(5, action), field(6, folder_permissions), field(7, overlays);
  }
};

// Runs a step's command in its own mount and PID namespaces, so it leaves no mount or process behind. Its
// stderr goes to stdout.
int run_step(const StepRequest& request);
void place_files(const PlaceRequest& request, int input);

// `words` begin with "build". Returns the exit status.
int run_build_job(const std::vector<std::string>& words);

}  // namespace aenv::guest
