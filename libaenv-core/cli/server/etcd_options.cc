#include "cli/server/etcd_options.h"

#include "base/text.h"
#include "client/insecure.h"
#include "cluster/member.h"

namespace aenv::cli {
namespace {

std::string parse_cluster_name(const std::string& text) {
  const auto name = cluster::NodeName::parse(to_lower(text));
  if (!name)
    fail(ErrorCode::kUsage, "'{}' is not a name of up to 63 letters, digits, '-', '_' and '.'", text);
  return name->text();
}

std::string read_password(const std::string& file) {
  std::string password(trim_secret(read_file(file, kMiB)));
  if (password.empty()) fail(ErrorCode::kDamaged, "{} holds no password", file);
  return password;
}

}  // namespace

std::vector<Option> etcd_options() {
  return {{"--etcd", "URL[,URL...]", "the members of the etcd that holds the cluster's state"},
          {"--etcd-ca", "FILE", "trust these authorities for etcd, and no others", kFiles},
          {"--etcd-cert", "FILE", "show etcd this certificate", kFiles},
          {"--etcd-key", "FILE", "which has this private key", kFiles},
          {"--etcd-user", "NAME", "log in to etcd as this user"},
          {"--etcd-password-file", "FILE", "with the password in this file", kFiles},
          {"--cluster", "NAME", "which of the clusters in that etcd; `default` by default"}};
}

std::optional<cluster::EtcdOptions> parse_etcd_options(const Args& args) {
  const auto endpoints = args.setting("etcd");
  if (!endpoints) {
    for (const Option& option : etcd_options()) {
      if (args.flag(option.names.substr(2))) fail(ErrorCode::kUsage, "{} needs --etcd", option.names);
    }
    return std::nullopt;
  }
  const auto text = [&](std::string_view key) { return args.setting(key).value_or(store::Setting()).value; };
  cluster::EtcdOptions options{.tls = {text("etcd-ca"), text("etcd-cert"), text("etcd-key")},
                               .user = text("etcd-user")};
  for (const std::string& word : endpoints->as_list())
    options.endpoints.push_back(store::Setting{word, endpoints->origin}.as(http::Url::parse));
  if (options.endpoints.empty()) fail(ErrorCode::kUsage, "{} names no URL", endpoints->origin);
  if (options.tls.certificate.empty() != options.tls.key.empty())
    fail(ErrorCode::kUsage, "--etcd-cert and --etcd-key go together");
  if (!(options.tls.authorities.empty() && options.tls.key.empty()) &&
      !std::ranges::all_of(options.endpoints, &http::Url::secure))
    fail(ErrorCode::kUsage, "certificates are given for etcd, so its URLs must begin with https://");
  if (options.user.empty() != text("etcd-password-file").empty())
    fail(ErrorCode::kUsage, "--etcd-user and --etcd-password-file go together");
  if (!options.user.empty()) options.password = args.setting("etcd-password-file")->as(read_password);
  if (const auto name = args.setting("cluster")) options.cluster = name->as(parse_cluster_name);
  options.allow_insecure = client::is_allowed(client::Insecure::kEtcd, args.setting("allow-insecure"));
  return options;
}

void check_etcd_protected(const cluster::EtcdOptions& options) try {
  cluster::Etcd(options).check_protected();
} catch (const Error& error) {
  if (error.code() != ErrorCode::kEtcdUnprotected) throw;
  fail(ErrorCode::kUsage, "{}", error.what());
}

}  // namespace aenv::cli
