#pragma once

#include <utility>
#include <vector>

#include "base/file.h"

namespace aenv {

// Unix stream sockets. A path may be longer than sockaddr_un allows, in which case its folder is reached
// through /proc/self/fd.

// Listens at `path`. Replaces a socket file left there.
UniqueFd listen_unix(const Path& path);
// Returns an empty descriptor if nothing listens at `path`.
UniqueFd try_connect_unix(const Path& path);
// Returns an empty descriptor if the client has already gone, or if the listener is non-blocking and no
// client is waiting.
UniqueFd accept_client(int listener);
std::pair<UniqueFd, UniqueFd> make_socket_pair();

// Never raises SIGPIPE. `fds` travel with the first byte. A passed deadline is kRetry.
void send_all(int socket, ByteView bytes, std::string_view what, Deadline deadline,
              std::span<const int> fds = {});
// Like read_some, and appends the descriptors that came with the bytes.
size_t receive_some(int socket, MutableBytes buffer, std::string_view what, Deadline deadline,
                    std::vector<UniqueFd>& fds);

}  // namespace aenv
