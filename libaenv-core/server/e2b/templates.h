#pragma once

#include "image/repo/network_options.h"
#include "server/common/node.h"
#include "storage/store/catalog.h"

// A template is a name in the store, and its tags are the names NAME:TAG. The bare name is the tag "default".
namespace aenv::server {

constexpr std::string_view kDefaultTag = "default";

struct TemplateName {
  std::string base;
  std::string tag;

  static TemplateName parse(std::string_view word);
  // The template's name in the store. A name or tag that the store cannot have is kUsage.
  [[nodiscard]] std::string stored() const;
};

// The records of the template `base`, by their tags.
std::map<std::string, store::RecordId> list_tags(const store::NamesByRecord& names, std::string_view base);

// Finds a template by its name, by NAME:BUILD_ID, by an ID prefix of at least twelve digits, or by a registry
// reference that has been pulled.
std::optional<store::RecordId> find_template(const Node& node, const std::string& word);
// Like find_template, but loads the record. A missing template is kNotFound.
store::Entry load_template(const Node& node, const std::string& word);
// Loads a template, or else pulls an image from an allowed registry. Sources that name a path on this host or
// a bucket are refused. With `refresh`, an image that was pulled before is pulled again.
store::Entry load_image(Node& node, const std::string& word, std::optional<uint64_t> disk_size_bytes,
                        bool refresh);

// Reads the field "tags". More than 100 tags is kUsage.
std::vector<std::string> read_tags(const JsonFields& fields);

}  // namespace aenv::server
