#include "image/repo/aws_profile.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/typed_text.h"
#include "image/repo/first_of.h"

namespace aenv::repo {
namespace {

using Sections = AwsProfile::Sections;

std::string_view unquoted(std::string_view text) {
  const bool quoted = text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0];
  return quoted ? text.substr(1, text.size() - 2) : text;
}

// Drops a trailing comment and surrounding quotes. Apart from credential_process, no value that we use can
// hold "#" or ";" after a blank, or begin with a quote.
std::string_view value_of(std::string_view text) {
  for (const char* mark : {" #", "\t#", " ;", "\t;"}) text = text.substr(0, text.find(mark));
  return unquoted(trim(text));
}

// "profile NAME" and "NAME" are one title, and the name may be quoted.
std::string title_of(std::string_view line) {
  std::string_view name = trim(line.substr(1, line.find(']') - 1));
  const size_t blank = name.find_first_of(" \t");
  const std::string kind = blank == std::string_view::npos ? "" : to_lower(name.substr(0, blank));
  if (kind == "profile" || kind == "services") name = trim(name.substr(blank));
  return (kind == "services" ? "services " : "") + std::string(unquoted(name));
}

// Adds a file's sections to `sections`. A key that is already there keeps its value.
void add_file(const Path& file, Sections& sections) {
  if (::access(file.c_str(), R_OK) != 0) return;
  std::string text = decode_typed_text(read_file(file, kMiB), file.native());
  std::ranges::replace(text, '\r', '\n');
  // Replace no-break spaces, which come along when keys are pasted from web pages.
  for (size_t at = 0; (at = text.find("\xc2\xa0", at)) != std::string::npos;) text.replace(at, 2, "  ");
  Sections::mapped_type* section = nullptr;
  std::string outer;
  size_t outer_indent = 0;
  for (const std::string_view raw : split(text, '\n')) {
    const std::string_view line = trim(raw);
    if (line.starts_with('[')) {
      section = &sections[title_of(line)];
      outer.clear();
      continue;
    }
    const size_t separator = line.find_first_of("=:");
    if (section == nullptr || separator == std::string_view::npos || line[0] == '#' || line[0] == ';')
      continue;
    const std::string key = to_lower(trim(line.substr(0, separator)));
    const std::string_view rest = line.substr(separator + 1);
    const std::string_view value = key == "credential_process" ? trim(rest) : value_of(rest);
    const size_t indent = raw.find_first_not_of(" \t");
    if (!outer.empty() && indent > outer_indent) {
      section->emplace(outer + key, value);
      continue;
    }
    section->emplace(key, value);
    outer = value.empty() ? key + "." : "";
    outer_indent = indent;
  }
}

}  // namespace

AwsProfile AwsProfile::load(const Environment& environment) {
  const auto variable = [&](const char* name) { return std::string(trim(environment.value(name))); };
  const std::string name = first_of({variable("AWS_PROFILE"), "default"});
  const std::string folder = variable("HOME") + "/.aws/";
  const Path credentials = first_of({variable("AWS_SHARED_CREDENTIALS_FILE"), folder + "credentials"});
  const Path config = first_of({variable("AWS_CONFIG_FILE"), folder + "config"});
  Sections sections;
  add_file(credentials, sections);
  add_file(config, sections);
  // A missing profile is an error. It might name another server, and without it the requests would go to AWS.
  if (!sections.contains(name) && name != "default") {
    fail(ErrorCode::kFailed, "AWS_PROFILE is '{}', which is in neither {} nor {}", printable(name),
         credentials.native(), config.native());
  }

  AwsProfile profile{.name = name, .sections = std::move(sections)};
  const auto own = [&](const std::string& key) { return profile.value(name, key); };
  const std::string services = "services " + own("services");
  if (!own("services").empty() && !profile.sections.contains(services)) {
    fail(ErrorCode::kFailed, "the AWS profile {} uses [{}], which is not in {}", printable(name),
         printable(services), config.native());
  }
  const auto endpoint = [&](const char* service_variable, const std::string& service_key) {
    return first_of({variable(service_variable), variable("AWS_ENDPOINT_URL"),
                     profile.value(services, service_key), own(service_key), own("endpoint_url")});
  };
  profile.region =
      first_of({variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"), own("region"), "us-east-1"});
  profile.endpoint = endpoint("AWS_ENDPOINT_URL_S3", "s3.endpoint_url");
  profile.sts_endpoint = endpoint("AWS_ENDPOINT_URL_STS", "sts.endpoint_url");
  profile.ca_bundle = first_of({variable("AWS_CA_BUNDLE"), own("ca_bundle")});
  return profile;
}

std::string AwsProfile::value(const std::string& section, const std::string& key) const {
  const auto keys = sections.find(section);
  if (keys == sections.end()) return "";
  const auto found = keys->second.find(key);
  return found == keys->second.end() ? "" : found->second;
}

std::string aws_host(std::string_view service, std::string_view region) {
  return fmt::format("{}.{}.amazonaws.com{}", service, region, region.starts_with("cn-") ? ".cn" : "");
}

}  // namespace aenv::repo
