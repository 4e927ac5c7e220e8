#include "image/oci/source.h"

#include "base/error.h"
#include "image/oci/local_image.h"

namespace aenv::image {
namespace {

// "PATH[:TAG]", where both parts may hold colons: the path is the longest one that exists.
std::pair<Path, std::string> split_path_and_tag(const std::string& text) {
  for (size_t end = text.size(); end != std::string::npos && end > 0; end = text.rfind(':', end - 1)) {
    const std::string path = text.substr(0, end);
    if (path == "-" || path_exists(path)) return {path, text.substr(std::min(end + 1, text.size()))};
  }
  if (text.empty()) fail(ErrorCode::kUsage, "a path must follow the colon");
  throw system_error(ENOENT, text.substr(0, text.rfind(':')));
}

// Other tools use "dir:" for a folder that holds one image, so a user may give that prefix to an OCI layout
// by mistake.
void refuse_layout(const Path& folder) {
  if (path_exists(folder / "oci-layout") && !path_exists(folder / "names"))
    fail(ErrorCode::kUsage, "it is an OCI layout; write oci: in place of dir:");
}

}  // namespace

ImageSource open_source(const std::string& word, const repo::NetworkOptions& network, bool plain_http,
                        const Path& scratch_folder) {
  ImageSource source;
  if (const auto transport = find_transport(word); transport && transport->is_layout()) {
    with_context(word, [&] {
      const auto [path, tag] = split_path_and_tag(word.substr(transport->prefix.size()));
      source.repository = open_local_image(path, scratch_folder);
      source.fetch_manifest = [repository = source.repository.get(), name = tag] {
        return repository->manifest_named(name);
      };
      source.description = std::string(transport->prefix) + (path / "").parent_path().filename().native() +
                           (tag.empty() ? "" : ":" + tag);
    });
    return source;
  }

  repo::Reference reference = repo::parse_reference(word, network, plain_http);
  with_context(word, [&] {
    if (reference.location.kind == repo::Location::Kind::kFolder) refuse_layout(reference.location.path);
    source.repository = repo::open_repository(reference.location, network);
    const auto stated = source.repository->peek_digest(reference.digest ? reference.digest->to_string()
                                                                        : reference.name_or_latest());
    if (!reference.digest || stated == reference.digest) source.stated_digest = stated;
  });
  source.fetch_manifest = [repository = source.repository.get(), reference] {
    return repo::fetch_manifest(*repository, reference);
  };
  source.location = reference.location;
  if (reference.location.kind == repo::Location::Kind::kFolder) {
    reference.location.path = (Path(reference.location.path) / "").parent_path().filename();
  }
  source.description = reference.to_string();
  return source;
}

}  // namespace aenv::image
