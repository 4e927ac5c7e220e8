#pragma once

#include <string>
#include <vector>

#include "storage/store/settings.h"
#include "storage/store/store.h"

// Finding a VMM's program, and asking it what it offers.
namespace aenv::vmm {

struct Driver;

// How long a program may take to answer a question about itself.
constexpr std::chrono::seconds kProbeTimeout{30};

struct Program {
  Path path;
  std::string version;
  // The processor features that it can emulate.
  std::vector<std::string> emulated_features;
  // Whether the size of its virtio queues can be set.
  bool has_queue_size_property = false;
};

// The program that the setting `key` names, or else the one called `default_name` that came with our
// installation or is in PATH. Throws, with the remedy, if there is none.
Path locate_program(const Driver& driver, const store::Settings& settings, std::string_view key,
                    const char* default_name);

// Runs `--version`, and returns the first run of digits and dots, as in "QEMU emulator version 7.2.19".
std::string ask_version(const Path& path);

// Calls the driver's `probe`. Running the program takes as long as a whole restore, so this keeps the answer
// in the state directory until the program's file changes.
Program examine_program(const store::Store& store, const Driver& driver, const Path& path);

}  // namespace aenv::vmm
