#pragma once

#include "storage/block/launch.h"

// A daemon that starts on demand keeps two things of its first caller's that it cannot shed: hard limits, and
// the installation that it runs from, which may be deleted when that caller's job ends. So a client that can
// do better starts a successor. The successor asks the daemon to give way, receives its inheritance, waits
// for it to exit, and becomes the daemon. Users of exports carry on, as they do across a restart.
namespace aenv::block {

constexpr std::string_view kSuccessorWord = "__successor";

// Records this process as the daemon. One that an operator started is never succeeded.
void record_identity(const DaemonFiles& files, bool started_on_demand);
// Whether the daemon's program, as it was recorded, has been deleted.
bool daemon_is_uninstalled(const DaemonFiles& files);

// If the daemon is uninstalled, or has tighter hard limits than this process, replaces it and waits for that.
void replace_daemon_if_hampered(const DaemonFiles& files);

// The same if it runs from another installation than ours. Returns whether it did.
bool replace_daemon_if_foreign(const DaemonFiles& files);

// The successor's own life: "aenv-ublkd __successor FOLDER PID". It returns if that daemon does not give way.
void run_successor(const DaemonFiles& files, const std::string& daemon);

}  // namespace aenv::block
