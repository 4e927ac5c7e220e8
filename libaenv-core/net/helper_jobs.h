#pragma once

namespace aenv::net {

// The main function of aenv-net-helper: reads one job from the socket and does it. net/helper.h lists the
// jobs. Returns false if the job failed, after sending the error to the socket. The process may be left in
// other namespaces.
bool do_helper_job(int socket);

}  // namespace aenv::net
