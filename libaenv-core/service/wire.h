#pragma once

// The bodies of the native routes, which client/ sends to server/native/. They carry VmService's calls over
// HTTP. A command and its server must be of the same release, so the bodies may change freely.

#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "service/vm_service.h"

namespace aenv::service {

// The names of the protocols to which an HTTP connection can be upgraded.
constexpr std::string_view kAgentProtocol = "aenv-agent";
constexpr std::string_view kBuildProtocol = "aenv-build";

// Every body is written with encode_body and read with decode_body, which allow any bytes in the body's
// strings.
template <typename T>
Document encode_body(const T& value) {
  return Document::of(AnyBytes<const T>{value});
}

template <typename T>
T decode_body(const Document& body, std::string_view what) {
  T value{};
  AnyBytes<T> bytes{value};
  body.read(ValueRef(bytes), what);
  return value;
}

// Like decode_body, for a server: a malformed body throws kUsage.
template <typename T>
T parse_request_body(std::string_view text) try {
  return decode_body<T>(Document::parse(text, "the request"), "the request");
} catch (const Error& error) {
  throw error.with_code(ErrorCode::kUsage);
}

// The body of a request or a result that has no data.
struct Nothing {};

// The reply to a GET is the bare result. The reply to any other method is a WorkReply.
struct WorkReply {
  Document result;  // from encode_body
  std::vector<std::string> warnings;
};

// The body of a reply that has an error status. Only the native routes fill in `code_name`.
struct ErrorReply {
  int status = 500;
  std::string message;
  std::string code_name;
};

// Asks for a start, or for a fork if the request's path names a VM.
struct StartBody {
  std::string source;  // a REF; empty for a fork
  vm::VmSpec spec;
  uint32_t count = 1;  // only a fork makes more than one
  // The node removes the new VM unless the command keeps it or renews the hold within this time.
  Milliseconds hold = std::chrono::seconds(30);
};

// A snapshot that was taken only so that a VM can be forked on any node, with what such forks inherit.
struct ForkPoint {
  store::RecordId snapshot;
  vm::VmSpec inheritable;
};

// Asks for a snapshot, a fork point, a recovery, a squash or a reset. Each route reads the fields that
// concern it.
struct MakeRecordBody {
  std::optional<std::string> name;
  bool sync_guest = false;
  std::string mount_path;
  std::optional<store::RecordId> source;
  std::vector<std::string> secret_values;
};

struct MeasureBody {
  Milliseconds interval{0};
};

// A result that may be missing.
template <typename T>
struct Found {
  std::optional<T> value;
};

template <typename T>
void serialize(Codec& codec, Found<T>& found) {
  codec.optional("found", found.value);
}

// store::NamesByRecord as a list, since the codec takes only maps whose keys are strings.
using NameList = std::vector<std::pair<store::RecordId, std::vector<std::string>>>;

// The values of the query parameter `as`, in the order of Lookup.
constexpr auto kLookupWords = std::to_array<std::string_view>({"ref", "name", "id"});

inline void serialize(Codec& /*codec*/, Nothing& /*nothing*/) {}
void serialize(Codec& codec, WorkReply& reply);
void serialize(Codec& codec, ErrorReply& reply);
void serialize(Codec& codec, StartBody& body);
void serialize(Codec& codec, ForkPoint& point);
void serialize(Codec& codec, MakeRecordBody& body);
void serialize(Codec& codec, MeasureBody& body);
void serialize(Codec& codec, PullRequest& request);
void serialize(Codec& codec, Records& records);

}  // namespace aenv::service
