#include "net/nftables.h"

#include <nftables/libnftables.h>

#include "base/error.h"
#include "base/text.h"
#include "net/netlink.h"

namespace aenv::net {
namespace {

nft_ctx* make_context() {
  // libnftables exits the process if it cannot open a netlink socket, so we try that first.
  with_context("nftables", [] { return Netlink(NETLINK_NETFILTER); });
  return nft_ctx_new(NFT_CTX_DEFAULT);
}

}  // namespace

Nftables::Nftables() : context_(make_context(), nft_ctx_free) {
  if (!context_ || nft_ctx_buffer_output(context_.get()) != 0 || nft_ctx_buffer_error(context_.get()) != 0)
    fail(ErrorCode::kFailed, "libnftables does not start");
  nft_ctx_output_set_flags(context_.get(), NFT_CTX_OUTPUT_HANDLE);
}

void Nftables::run(const std::string& script) {
  if (nft_run_cmd_from_buffer(context_.get(), script.c_str()) == 0) return;
  // The error has three lines: the message, the script's line that it is about, and markers under that.
  std::vector<std::string_view> lines = split(nft_ctx_get_error_buffer(context_.get()), '\n');
  lines.resize(2);
  fail(ErrorCode::kFailed, "nftables: {} ({})", lines[0], trim(lines[1]).substr(0, 100));
}

std::optional<std::string> Nftables::list(const std::string& command) {
  const int result = nft_run_cmd_from_buffer(context_.get(), command.c_str());
  // Fetching the error buffer resets it, so this command's errors do not appear in a later message.
  nft_ctx_get_error_buffer(context_.get());
  std::string output = nft_ctx_get_output_buffer(context_.get());
  return result == 0 ? std::optional(std::move(output)) : std::nullopt;
}

}  // namespace aenv::net
