#pragma once

#include "storage/block/launch.h"

// How one block daemon hands its exports over to the next, without their users noticing.
//
// A daemon that starts on demand inherits two things from its first caller that it cannot change: the hard
// resource limits, and the installation that it runs from, which may be deleted when that caller's job ends.
// So a client that has looser limits, or an installation that still exists, starts a successor. The states
// are:
//
//   serving   The daemon holds the Inheritance (launch.h): the lock, the socket and the FUSE connection.
//   agreed    It has accepted one successor's kHandOver. It accepts no more connections, and finishes the
//             requests that it has begun. It refuses if it already has a successor, or while a read waits
//             out an outage, and then goes on serving.
//   sent      It has stopped its keeper, sent the Inheritance, and is exiting. If the successor has died, it
//             restarts itself instead.
//   replaced  The successor has seen the daemon exit, and executes the daemon's program, which resumes the
//             exports from their records.
//
// There are two simpler hand-overs. On a restart the daemon executes the installed program itself. If it dies
// or exits, its keeper (keeper.h) takes over.
//
// In every case some process holds the lock and the socket throughout, so no second daemon can start and new
// connections only queue. The next daemon opens no upper until the last thread of the previous one is gone.
// This assumes that clients repeat a request whose connection closed, that NBD clients reconnect, and that
// the kernel keeps ublk and FUSE requests until someone answers them.
namespace aenv::block {

constexpr std::string_view kSuccessorArgument = "__successor";

// Writes this process's ID and program to the daemon's identity file. A daemon that an operator started by
// hand has no identity file, so no client ever replaces it with a successor.
void record_identity(const DaemonFiles& files, bool started_on_demand);
// Whether the daemon's program, as the identity file names it, has been deleted.
bool daemon_is_uninstalled(const DaemonFiles& files);

// If the daemon is uninstalled, or has tighter hard limits than this process, replaces it and waits for the
// hand-over to finish.
void replace_daemon_if_unfit(const DaemonFiles& files);

// Replaces the daemon if it runs from another installation than ours. Returns whether a successor was
// started.
bool replace_daemon_if_foreign(const DaemonFiles& files);

// The successor's main function: "aenv-ublkd __successor FOLDER PROCESS". It returns only if the daemon that
// PROCESS identifies does not hand over.
void run_successor(const DaemonFiles& files, const std::string& daemon);

}  // namespace aenv::block
