// The calls that build a template: request a build, upload its files, start it, and poll its status.

#include <sys/stat.h>

#include <thread>

#include "base/json.h"
#include "base/wall_time.h"
#include "build/build.h"
#include "build/tree.h"
#include "guest/archive/extractor.h"
#include "http/query.h"
#include "server/common/route.h"
#include "server/e2b/build_folder.h"
#include "server/e2b/build_recipe.h"
#include "server/e2b/retention.h"
#include "server/e2b/shape.h"
#include "server/e2b/templates.h"
#include "server/e2b/uploads.h"
#include "service/engines/engines.h"

namespace aenv::server {
namespace {

constexpr std::chrono::hours kBuildTimeout{6};
constexpr std::chrono::hours kUploadLinkLife{2};

void request_build(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const JsonFields fields = exchange.read_fields();
  const std::string word =
      fields.required_text(!fields.has("name") && fields.has("alias") ? "alias" : "name");
  const TemplateName name = TemplateName::parse(word);
  std::vector<std::string> tags = read_tags(fields);
  if ((tags.empty() || name.base != word) && std::ranges::count(tags, name.tag) == 0)
    tags.insert(tags.begin(), name.tag);
  TemplateRequest request{.template_id = name.base,
                          .shape = parse_shape(fields),
                          .free_disk_bytes = fields.number("minFreeDiskMb", 0, kMiB).value_or(0) * kMiB};
  for (const std::string& tag : tags) request.names.push_back(TemplateName{name.base, tag}.stored());
  node.capacity.check_disk_room(1);
  const Json names = Json::array({name.base});
  exchange.reply(202, {{"templateID", name.base},
                       {"buildID", BuildFolder::create(node.store, request).id()},
                       {"public", false},
                       {"names", names},
                       {"aliases", names},
                       {"tags", tags}});
}

std::string upload_token(const Node& node, const std::string& hash, uint64_t end) {
  return node.credentials.token(Credentials::Purpose::kUpload, fmt::format("{}:{}", hash, end));
}

// Marks an upload as used just now, and returns whether it exists.
bool renew_upload(const Node& node, const std::string& hash) {
  return ::utimensat(AT_FDCWD, upload_file(node.store, hash).c_str(), nullptr, 0) == 0;
}

// The SDKs send no API key with an upload, so the link carries a token. It also carries the template's name,
// from which a gateway finds the node.
void make_upload_link(Node& node, Exchange& exchange, const Parameters& parameters) {
  const std::string& hash = parameters[1];
  const bool present = renew_upload(node, hash);
  const auto end = static_cast<uint64_t>(unix_seconds(wall_time() + kUploadLinkLife));
  const std::string url = fmt::format("{}://{}/uploads/{}?expires={}&token={}&template={}", exchange.scheme(),
                                      exchange.header("Host").value_or(node.domain), hash, end,
                                      upload_token(node, hash, end), http::escape(parameters[0]));
  exchange.reply(201, {{"present", present}, {"url", url}});
}

void take_upload(Node& node, Exchange& exchange, const Parameters& parameters) {
  const uint64_t end = exchange.query_number("expires", 0, INT64_MAX).value_or(0);
  if (!same_secret(exchange.query("token").value_or(""), upload_token(node, parameters[0], end)) ||
      static_cast<int64_t>(end) < unix_seconds(wall_time())) {
    fail(ErrorCode::kUnauthorized, "this link is wrong, or has expired");
  }
  const Path path = upload_file(node.store, parameters[0]);
  make_directories(path.parent_path());
  const uint64_t stated_bytes = exchange.head().content_length.value_or(0);
  const auto check_size = [](uint64_t size_bytes) {
    if (size_bytes > kMaxUploadBytes) fail(ErrorCode::kBodyTooLarge, "an upload can have at most 8 GiB");
  };
  check_size(stated_bytes);
  make_room_for_upload(node.store, exchange.head().content_length.value_or(kMaxUploadBytes));
  node.capacity.check_disk_room(std::max<uint64_t>(stated_bytes, 1));
  const guest::SpaceCheck check_space = guest::keep_reserve(node.disk_reserve);
  AtomicFile file(path, 0600);
  uint64_t written = 0;
  for (std::string_view piece; !(piece = exchange.read_body()).empty();) {
    check_size(written + piece.size());
    check_space(file.fd(), piece.size());
    write_all(file.fd(), as_bytes(piece), "the upload");
    written += piece.size();
  }
  file.commit();
  exchange.reply(200);
}

// A build in progress, and its log.
class Build final : public build::Observer, public Progress {
 public:
  Build(Node& node, service::Admission::Ticket ticket, BuildFolder folder, RecipeRequest recipe)
      : node_(node),
        ticket_(std::move(ticket)),
        folder_(std::move(folder)),
        recipe_(std::move(recipe)),
        lock_(folder_.begin()) {}

  void run() {
    try {
      node_.metrics.stage("build", [&] { make(); });
      folder_.note_success();
    } catch (const std::exception& error) {
      const std::string_view message = error.what();
      const ScopeExit conclude([&] { folder_.note_failure(step_, message); });
      folder_.log("error", step_, message);
    }
  }

 private:
  void make() {
    const TemplateRequest request = folder_.request();
    folder_.log("info", step_, "FROM " + recipe_.base);
    const store::Entry base = recipe_.base_is_template
                                  ? load_template(node_, recipe_.base)
                                  : load_image(node_, recipe_.base, std::nullopt, recipe_.force);
    const store::Workspace workspace(node_.store);
    const Path folder = workspace.folder() / "context";
    build::Options options{.deadline = Deadline::after(kBuildTimeout)};
    make_directories(folder, 0700);
    for (size_t i = 0; i < recipe_.steps.size(); ++i) {
      const std::string& hash = recipe_.steps[i].files_hash;
      if (hash.empty() || path_exists(folder / hash)) continue;
      step_ = std::to_string(i + 1);
      with_context(place_of_step(i + 1),
                   [&] { unpack_upload(upload_file(node_.store, hash), folder / hash, node_.disk_reserve); });
    }
    step_ = "base";
    if (recipe_.force) options.max_age = Milliseconds(0);
    build::Spec spec = recipe_.to_spec(base);
    spec.machine.shape = request.shape;
    if (request.free_disk_bytes > 0)
      spec.machine.disk_size_bytes = base.record.disk_size_bytes + request.free_disk_bytes;
    const auto context = build::open_context(folder, {}, {});
    const store::RecordId id =
        service::run_admitted_build(node_.service, spec, options, *context, *this, *this).id;
    service::remember_build_id(node_.store, id, folder_.id());
    node_.catalog().publish(id, request.names);
  }

  void step(const build::StepReport& report) override {
    if (report.number == report.total) step_ = "finalize";
    folder_.log("info", step_,
                fmt::format("[{}/{}] {}{}", report.number, report.total, report.title,
                            report.cached ? " (cached)" : ""));
  }
  void failed(const build::FailureReport& report) override {
    for (size_t number = 1; number <= recipe_.steps.size(); ++number) {
      if (report.place == place_of_step(number)) step_ = std::to_string(number);
    }
  }
  void output(std::string_view line) override { folder_.log("info", step_, line); }
  void warn(std::string_view message) override { folder_.log("warn", "base", message); }

  Node& node_;
  const service::Admission::Ticket ticket_;
  const BuildFolder folder_;
  const RecipeRequest recipe_;
  // This lock shows that the build is running, and keeps cleanup from removing the build's folder meanwhile.
  const FileLock lock_;
  std::string step_ = "base";
};

void start_build(Node& node, Exchange& exchange, const Parameters& parameters) {
  BuildFolder folder = BuildFolder::open(node.store, parameters[0], parameters[1]);
  RecipeRequest recipe = RecipeRequest::parse(exchange.read_fields());
  if (!find_template(node, recipe.base) && recipe.base_is_template) load_template(node, recipe.base);
  for (const RecipeStep& step : recipe.steps) {
    if (!step.files_hash.empty() && !renew_upload(node, step.files_hash))
      fail(ErrorCode::kUsage, "the files for COPY {} have not been uploaded", step.arguments[0]);
  }
  auto ticket = node.capacity.try_admit_build();
  if (!ticket)
    fail(ErrorCode::kOverloaded, "the node runs at most {} builds at once", service::Capacity::kMaxBuilds);
  service::check_room_for_build(node.service, folder.request().shape);
  std::thread([&node, build = std::make_unique<Build>(node, std::move(*ticket), std::move(folder),
                                                      std::move(recipe))] {
    try {
      build->run();
    } catch (const std::exception& error) {
      node.log.warn(error.what());
    }
  }).detach();
  exchange.reply(202);
}

void follow_build(Node& node, Exchange& exchange, const Parameters& parameters) {
  const uint64_t offset = exchange.query_number("logsOffset", 0, INT32_MAX).value_or(0);
  exchange.reply(200, BuildFolder::open(node.store, parameters[0], parameters[1]).describe(offset));
}

}  // namespace

Routes build_routes() {
  using enum Routing;
  return {{"POST", "/v3/templates", request_build, kBuilder},
          {"GET", "/templates/*/files/*", make_upload_link, kBuilder},
          {"PUT", "/uploads/*", take_upload, kBuilder, Access::kOpen},
          {"POST", "/v2/templates/*/builds/*", start_build, kBuilder},
          {"GET", "/templates/*/builds/*/status", follow_build, kBuilder}};
}

}  // namespace aenv::server
