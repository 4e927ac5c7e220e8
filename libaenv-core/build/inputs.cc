#include "build/inputs.h"

#include <algorithm>

#include "build/key.h"
#include "build/payload.h"

namespace aenv::build {
namespace {

// This number is part of every step's cache key. Raise it whenever a change to aenv makes the same step
// produce different files.
constexpr int kStepVersion = 2;

void add_disk(Key& key, const store::Record& record) {
  key.add(record.disk.size());
  for (const store::LayerRef& layer : record.disk) key.add(layer.digest);
}

void add_action(Key& key, const RunStep& run) {
  key.add(agent::encode(run.request));
  for (const Mount& mount : run.mounts) {
    key.add(static_cast<int>(mount.type), agent::encode(mount.place), mount.id, mount.variable, mount.text);
  }
}

void add_action(Key& key, const CopyStep& copy) {
  key.add(agent::encode(copy.place), copy.unpack, copy.chmod.text(), copy.documents.size());
  for (const auto& [name, content] : copy.documents) key.add(name, content);
  for (const Download& download : copy.downloads) {
    key.add(download.file_name, download.unpack, download.checksum.value_or(Digest()),
            download.patterns_before);
  }
}

void add_action(Key& key, const FolderStep& folders) {
  key.add(folders.paths, folders.owner, folders.may_be_files);
}

}  // namespace

StepInputs::StepInputs(BuildState& state, const Sources& sources, const Step& step,
                       const store::Record& below, const Network& network)
    : state_(state), sources_(sources), network_(network), copy_(std::get_if<CopyStep>(&step.action)) {
  Key key;
  key.add(kStepVersion, step.action.index(),
          std::max(below.disk_size_bytes, state.spec.machine.disk_size_bytes.value_or(0)));
  add_disk(key, below);
  // A layer that was allowed to hold a secret must not be reused by a build that forbids storing that secret.
  for (const auto& [id, secret] : state.options.secrets) {
    if (secret.may_be_stored) key.add("stores", id);
  }
  std::visit([&](const auto& action) { add_action(key, action); }, step.action);
  common_ = key.finish();
  if (copy_ != nullptr) parts_.push_back({.files = &copy_->files});
  if (const auto* run = std::get_if<RunStep>(&step.action)) {
    for (const Mount& mount : run->mounts) parts_.push_back({.files = &mount.files});
  }
}

std::vector<Item> StepInputs::select_files(Part& part) {
  const FileSource& files = *part.files;
  if (files.selector.patterns.empty()) return {};
  if (!files.stage) return select(*sources_.context, files.selector);
  const auto index = static_cast<size_t>(*files.stage);
  part.disk = open_disk(store::layer_paths(state_.store, sources_.images.at(index).record.disk),
                        sources_.plan.stages[index].label);
  return select(*part.disk, files.selector);
}

const std::vector<Item>& StepInputs::selected(Part& part) {
  if (part.items) return *part.items;
  part.items = select_files(part);
  check_limit(selected_count_ += part.items->size(), kMaxFiles, "files");
  return *part.items;
}

const std::vector<Item>& StepInputs::downloaded() {
  if (!downloads_) downloads_ = download_all(state_, network_, copy_->downloads);
  return downloads_->items;
}

bool StepInputs::has_unpinned_download() const {
  return copy_ != nullptr &&
         std::ranges::any_of(copy_->downloads, [](const Download& download) { return !download.checksum; });
}

std::optional<Digest> StepInputs::quick_key() {
  if (has_unpinned_download()) return std::nullopt;
  Key key;
  key.add("quick", common_);
  bool takes_files = false;
  for (Part& part : parts_) {
    const Selector& selector = part.files->selector;
    takes_files = takes_files || !selector.patterns.empty();
    if (const auto stage = part.files->stage) {
      add_disk(key.add(selector.patterns, selector.excludes, selector.keep_parents),
               sources_.images.at(static_cast<size_t>(*stage)).record);
    } else {
      key.add(digest_of_status(selected(part)));
      if (changed_just_now(selected(part))) return std::nullopt;
    }
  }
  return takes_files ? std::optional(key.finish()) : std::nullopt;
}

Digest StepInputs::exact_key() {
  Key key;
  key.add("exact", common_);
  for (Part& part : parts_) key.add(digest_of_content(selected(part), state_.progress));
  if (has_unpinned_download()) key.add(digest_of_content(downloaded(), state_.progress));
  return key.finish();
}

bool StepInputs::unchanged() try {
  return std::ranges::all_of(parts_, [&](Part& part) {
    return part.files->stage || digest_of_status(select_files(part)) == digest_of_status(selected(part));
  });
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotFound) throw;
  return false;
}

std::vector<Item> StepInputs::take_copied() {
  const std::vector<Item>& files = selected(parts_.at(0));
  std::vector<Item> items;
  auto file = files.begin();
  const auto take_files_of = [&](size_t patterns) {
    for (; file != files.end() && file->source < patterns; ++file)
      items.emplace_back(*file).unpack = copy_->unpack && file->name.starts_with(guest::kSingleFiles);
  };
  for (size_t i = 0; i < copy_->downloads.size(); ++i) {
    take_files_of(copy_->downloads[i].patterns_before);
    items.push_back(downloaded()[i]);
  }
  take_files_of(SIZE_MAX);
  for (const auto& [name, content] : copy_->documents)
    items.push_back(make_item(name, content, 0644, std::time(nullptr)));
  return items;
}

}  // namespace aenv::build
