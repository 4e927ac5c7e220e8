// The sandboxes' use of CPU, memory and disk, as their guests report it. A sample is taken only on request,
// so an idle guest stays idle.

#include "base/json.h"
#include "base/lock.h"
#include "base/parallel.h"
#include "base/wall_time.h"
#include "server/common/route.h"
#include "server/envd/envd.h"

namespace aenv::server {
namespace {

constexpr size_t kMaxKeptSamples = 720;
constexpr size_t kMaxSandboxes = 100;
constexpr size_t kMaxAtOnce = 16;
constexpr std::chrono::seconds kSampleTimeout{20};

guest::Usage measure(const Envd& envd) {
  return FileJob(envd.agent(), "usage", {}, envd.exchange, Deadline::after(kSampleTimeout)).usage();
}

// Returns nullopt unless the sandbox is running and answers.
std::optional<guest::Usage> try_measure(const Envd& envd) try {
  if (envd.sandbox.vm.state != vm::VmState::kRunning) return std::nullopt;
  return measure(envd);
} catch (const Error& error) {
  // A request may cover many sandboxes. It must not fail because one of them has just ended or sends
  // malformed data.
  if (error.code() == ErrorCode::kClientGone || error.error_number() != 0) throw;
  return std::nullopt;
}

// A sample is a measurement with the present time.
Json to_sample(const guest::Usage& usage) {
  const WallTime now = wall_time();
  return {{"timestamp", format_time(now)},
          {"timestampUnix", unix_seconds(now)},
          {"cpuCount", usage.cpus},
          {"cpuUsedPct", usage.busy_permille / 10.0},
          {"memUsed", usage.memory_used_bytes},
          {"memTotal", usage.memory_bytes},
          {"memCache", usage.memory_cache_bytes},
          {"diskUsed", usage.disk_used_bytes},
          {"diskTotal", usage.disk_bytes}};
}

Json read_samples(const Path& file) {
  Json samples = Json::parse(read_file_if_exists(file).value_or(""), nullptr, false);
  return samples.is_array() ? samples : Json::array();
}

// Appends a sample to the file, and returns all that the file then holds.
Json keep_sample(const Path& file, const guest::Usage& usage) {
  // The lock keeps two requests from each rewriting the file without the other's sample. The sample gets its
  // time under the lock, so that the file stays in order.
  const FileLock lock = FileLock::acquire(file, LockMode::kExclusive);
  Json samples = read_samples(file);
  if (samples.size() >= kMaxKeptSamples) samples.erase(size_t{0});
  samples.push_back(to_sample(usage));
  write_file_atomically(file, dump_json(samples), Durability::kCrash);
  return samples;
}

void history(Node& node, Exchange& exchange, const Parameters& parameters) {
  const uint64_t start = exchange.query_number("start", 0, INT64_MAX).value_or(0);
  const uint64_t end = exchange.query_number("end", 0, INT64_MAX).value_or(INT64_MAX);
  const Sandbox sandbox = load_sandbox(node, exchange, parameters[0]);
  const std::optional<guest::Usage> usage = try_measure({node, sandbox, exchange});

  const Path file = vm::VmFolder(node.store, sandbox.vm.id).path() / "usage.json";
  Json kept = usage ? keep_sample(file, *usage) : read_samples(file);
  Json chosen = Json::array();
  for (Json& item : kept) {
    if (item.at("timestampUnix") >= start && item.at("timestampUnix") <= end)
      chosen.push_back(std::move(item));
  }
  exchange.reply(200, chosen);
}

void newest(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const std::vector<std::string> ids = exchange.query_list("sandbox_ids");
  if (ids.empty() || ids.size() > kMaxSandboxes)
    fail(ErrorCode::kUsage, "sandbox_ids must list from 1 to {} sandboxes", kMaxSandboxes);
  std::vector<Json> samples(ids.size());
  for_each_in_parallel(ids.size(), kMaxAtOnce, [&](size_t i, const std::stop_token&) {
    const auto sandbox = find_sandbox(node, ids[i]);
    if (!sandbox) return;
    if (const auto usage = try_measure({node, *sandbox, exchange})) samples[i] = to_sample(*usage);
  });
  Json sandboxes = Json::object();
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!samples[i].is_null()) sandboxes[ids[i]] = std::move(samples[i]);
  }
  exchange.reply(200, {{"sandboxes", sandboxes}});
}

}  // namespace

void report_usage(const Envd& envd) {
  const guest::Usage usage = measure(envd);
  envd.exchange.reply(200, {{"ts", unix_seconds(wall_time())},
                            {"cpu_count", usage.cpus},
                            {"cpu_used_pct", usage.busy_permille / 10.0},
                            {"mem_total", usage.memory_bytes},
                            {"mem_used", usage.memory_used_bytes},
                            {"mem_cache", usage.memory_cache_bytes},
                            {"disk_used", usage.disk_used_bytes},
                            {"disk_total", usage.disk_bytes}});
}

Routes usage_routes() {
  using enum Routing;
  return {{"GET", "/sandboxes/metrics", newest, kMergeUsage},
          {"GET", "/sandboxes/*/metrics", history, kOwner}};
}

}  // namespace aenv::server
