#include "vm/ops/copy_sync.h"

#include <sys/mman.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <future>

#include "base/random.h"
#include "base/text.h"
#include "guest/archive/planted_links.h"
#include "guest/archive/sync_stream.h"
#include "guest/archive/tree_watch.h"
#include "vm/ops/copy_disk.h"

namespace aenv::vm {
namespace {

using guest::Listing;
using guest::ListingOf;
using guest::SyncPlan;
using JobWords = std::vector<std::string>;

constexpr const char* kKeptContentsName = "the temporary file of --copy";

// A builtin job runs in "/", so that it works even if the guest's working directory does not exist yet.
Place with_absolute_guest_path(Place place) {
  if (place.vm) place.path = Path("/") / place.vm->defaults.working_dir / place.path;
  return place;
}

void check_apart(const Place& source, const Place& destination) {
  if (!source.vm || !destination.vm || source.vm->id != destination.vm->id) return;
  const auto normal = [](const Place& place) {
    return (with_absolute_guest_path(place).path / "").lexically_normal().parent_path();
  };
  if (paths_overlap(normal(source), normal(destination))) {
    fail(ErrorCode::kUsage, "in VM {}, one of {} and {} is within the other", source.vm->label,
         printable(source.path.native()), printable(destination.path.native()));
  }
}

JobWords with_patterns(JobWords words, const guest::Exclusions& exclusions) {
  words.insert(words.end(), exclusions.patterns().begin(), exclusions.patterns().end());
  return words;
}

void run_sync_job_in(const Guest& vm, JobWords words, agent::Streams streams) {
  words.insert(words.begin(), "sync-tree");
  std::string messages;
  streams.kept_errors = &messages;
  const agent::Run run{.argv = std::move(words), .has_stdin = streams.input >= 0, .builtin = true};
  const auto exit = agent::Session(vm.connector, run, streams).finish().exit;
  const int status = exit ? static_cast<int>(exit->status) : exit_status_of(ErrorCode::kFailed);
  if (status == 0) return;
  const ErrorCode code = code_of_exit_status(status);
  if (code == ErrorCode::kUsage) {
    fail(ErrorCode::kFailed,
         "VM {} has the agent of an earlier release, which lacks --copy and sync; start it with --cold, or "
         "use "
         "`aenv-vm cp`",
         vm.label);
  }
  const std::string message = last_lines(messages, 1);
  throw Error(code == ErrorCode::kNotFound || code == ErrorCode::kRetry ? code : ErrorCode::kFailed,
              fmt::format("in VM {}: {}", vm.label,
                          message.empty() ? fmt::format("the sync ended with status {}", status) : message),
              status == 128 + SIGPIPE ? EPIPE : 0);
}

// Returns the job's output. The file that takes it cannot grow, which bounds what a guest can make us hold.
std::string listing_from(const Guest& vm, JobWords words, std::string_view input = {}) {
  const UniqueFd output =
      checked_fd(::memfd_create("listing", MFD_CLOEXEC | MFD_ALLOW_SEALING), "making a file in memory");
  if (::ftruncate(output.get(), guest::kMaxListingBytes) != 0 ||
      ::fcntl(output.get(), F_ADD_SEALS, F_SEAL_GROW) != 0)
    fail_errno("making a file in memory");
  const UniqueFd given = make_memory_file("folders", as_bytes(input));
  try {
    run_sync_job_in(vm, std::move(words), {.input = given.get(), .output = output.get()});
  } catch (const Error& error) {
    if (error.error_number() != EPERM || ::lseek(output.get(), 0, SEEK_CUR) == 0) throw;
    fail(ErrorCode::kDamaged, "VM {} lists too many files; copy the tree in parts", vm.label);
  }
  std::string bytes(static_cast<size_t>(::lseek(output.get(), 0, SEEK_CUR)), '\0');
  pread_exact(output.get(), as_mutable_bytes(bytes), 0, "the list of files");
  return bytes;
}

void check_top_of_source(const Listing& listing, const Path& top) {
  if (listing.empty() || (!listing[0].is_folder() && !listing[0].has_content()))
    fail(ErrorCode::kFailed, "{} is neither a file nor a folder", guest::shown_path(top, ""));
}

std::string list_on_host(const Path& top, const guest::ListOptions& options) {
  guest::check_path_to_read(top);
  return guest::list_tree(top, options);
}

// The receiving side of one sync.
class SyncReceiver {
 public:
  SyncReceiver(const Place& place, const SyncOptions& options)
      : place_(with_absolute_guest_path(place)),
        options_(options),
        user_(place.vm && options.user.empty() ? place.vm->defaults.user : options.user) {}

  SyncPlan plan(const Listing& source, const Path& source_top) {
    check_top_of_source(source, source_top);
    if (!place_.vm) guest::check_path_to_write(place_.path);
    const bool is_folder = source[0].is_folder();
    Listing present = list(source);
    if (!is_folder && (present.empty() ? !place_.path.has_filename() : present[0].is_folder())) {
      place_.path /= source_top.filename();
      present = list(source);
    }
    if (!present.empty()) check_replaceable(present[0], is_folder);
    using enum guest::PlanOptions::Destination;
    return guest::plan_sync(source, present,
                            {place_.vm ? kGuest : kHost, options_.removes_extra_files, place_.path, owner_,
                             options_.trusted_times});
  }

  // `send` writes the content of the plan's files to the descriptor that it is given.
  void receive(const SyncPlan& plan, const std::function<void(int)>& send, Progress& progress) const {
    if (plan.empty()) return;
    Pipe pipe = make_pipe();
    auto receiving = std::async(std::launch::async, [&] {
      const UniqueFd input = std::move(pipe.read_end);
      if (!place_.vm)
        return guest::receive_sync(input.get(), place_.path,
                                   {.check_space = guest::keep_reserve(options_.reserve)});
      run_sync_job_in(*place_.vm, {"receive", place_.path, user_},
                      {.input = input.get(), .progress = &progress});
    });
    try {
      const UniqueFd output = std::move(pipe.write_end);
      guest::send_plan(plan, sink_for(output.get()));
      send(output.get());
    } catch (const Error& error) {
      // After any other failure of the sender, the receiver has only found the stream cut short.
      if (error.error_number() == EPIPE || error.code() == ErrorCode::kRetry) receiving.get();
      throw;
    }
    receiving.get();
  }

  static guest::ByteSink sink_for(int output) {
    return [output](ByteView bytes) { write_all(output, bytes, "the copy"); };
  }

 private:
  // Unless extra files are to be removed, a folder that the source lacks is not entered. It may be a build's
  // output, and larger than the source.
  Listing list(const Listing& source) {
    guest::ListOptions options{ListingOf::kDestination, options_.exclusions};
    std::string folders;
    if (!options_.removes_extra_files || !source[0].is_folder()) {
      options.folders.emplace();
      for (const guest::ListedEntry& entry : source) {
        if (!entry.is_folder()) continue;
        place_.vm ? guest::pack_text(folders, entry.path) : void(options.folders->insert(entry.path));
      }
    }
    if (!place_.vm) return guest::unpack_listing(guest::list_tree(place_.path, options));
    const JobWords job{"list-destination", place_.path, user_, options.folders ? "some" : "all"};
    const std::string bytes = listing_from(*place_.vm, with_patterns(job, options_.exclusions), folders);
    guest::Unpacker packed(bytes);
    owner_.uid = static_cast<uid_t>(packed.number());
    owner_.gid = static_cast<gid_t>(packed.number());
    return guest::unpack_listing(packed.rest());
  }

  void check_replaceable(const guest::ListedEntry& top, bool by_folder) const {
    if (by_folder ? top.is_folder() : top.has_content() || S_ISLNK(top.status.mode)) return;
    fail(ErrorCode::kFailed, "{}{} is not a {}, and what is copied there is",
         place_.vm ? fmt::format("in VM {}: ", place_.vm->label) : "", guest::shown_path(place_.path, ""),
         by_folder ? "folder" : "file");
  }

  Place place_;
  const SyncOptions& options_;
  const std::string user_;
  guest::Owner owner_;
};

UniqueFd open_temporary_file() {
  // /tmp is often in memory.
  const char* chosen = std::getenv("TMPDIR");
  const Path path =
      Path(chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp") / ("aenv-copy-" + random_hex(16));
  UniqueFd file = open_file(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  remove_tree(path);
  return file;
}

bool lists_folder(std::string_view packed_listing) {
  guest::Unpacker packed(packed_listing);
  packed.number();
  packed.text();
  return S_ISDIR(guest::unpack_status(packed).mode);
}

}  // namespace

void sync_tree(const Place& source, const Place& destination, const SyncOptions& options,
               Progress& progress) {
  check_apart(source, destination);
  const Path top = with_absolute_guest_path(source).path;
  progress.begin("comparing", 0, Progress::Unit::kItems);
  // A guest is not trusted to leave out what is excluded.
  const Listing listing =
      source.vm ? guest::unpack_listing(
                      listing_from(*source.vm, with_patterns({"list-source", top}, options.exclusions)),
                      options.exclusions)
                : guest::unpack_listing(list_on_host(top, {ListingOf::kSource, options.exclusions}));
  SyncReceiver receiver(destination, options);
  const SyncPlan plan = receiver.plan(listing, top);
  progress.begin("copying", 0, Progress::Unit::kBytes);
  const auto send = [&](int output) {
    if (!source.vm) return guest::send_contents(top, plan, SyncReceiver::sink_for(output));
    const UniqueFd input = make_memory_file("plan", as_bytes(guest::pack_plan(plan)));
    run_sync_job_in(*source.vm, {"send", top},
                    {.input = input.get(), .output = output, .progress = &progress});
  };
  receiver.receive(plan, send, source.vm ? no_progress() : progress);
}

void keep_in_sync(const Place& source, const Place& destination, const SyncOptions& options,
                  Progress& progress) {
  Pipe changes = make_pipe();
  Pipe stop = make_pipe();
  auto watching = std::async(std::launch::async, [&] {
    const UniqueFd output = std::move(changes.write_end);
    const Path top = with_absolute_guest_path(source).path;
    if (!source.vm) return guest::report_changes(top, options.exclusions, output.get());
    run_sync_job_in(
        *source.vm, with_patterns({"watch", top}, options.exclusions),
        {.output = output.get(), .signals = stop.read_end.get(), .signal_grace = Milliseconds(1000)});
  });
  // The thread has to end before an error can leave this function. A session reads its signals as from a
  // signalfd.
  const ScopeExit end_watch([&] {
    changes.read_end.reset();
    const signalfd_siginfo signal{.ssi_signo = SIGKILL};
    write_all(stop.write_end.get(), std::as_bytes(std::span(&signal, 1)), "ending the watch");
  });
  for (std::array<std::byte, 4 * kKiB> reports; read_some(changes.read_end.get(), reports, "changes") > 0;) {
    try {
      sync_tree(source, destination, options, progress);
    } catch (const Error& error) {
      // The change that spoiled this round is reported too, and begins the next.
      if (error.code() != ErrorCode::kRetry ||
          !wait_readable(changes.read_end.get(), Deadline::after(std::chrono::seconds(10)))) {
        throw;
      }
    }
  }
  watching.get();
  fail(ErrorCode::kFailed, "{} is no longer being watched", guest::shown_path(source.path, ""));
}

guest::Exclusions exclusions_for(const Path& top, std::vector<std::string> patterns,
                                 const std::vector<Path>& left_out) {
  namespace fs = std::filesystem;
  for (const Path& path : left_out) {
    std::error_code unreadable;  // reported when the folder is listed
    const Path within = path.empty() ? path : fs::relative(fs::absolute(path), fs::absolute(top), unreadable);
    if (!within.empty() && within != "." && *within.begin() != "..")
      patterns.push_back(guest::Exclusions::pattern_for(within.native()));
  }
  return guest::Exclusions(std::move(patterns));
}

HostTree::HostTree(Path top, guest::Exclusions exclusions)
    : top_(std::move(top)),
      exclusions_(std::move(exclusions)),
      packed_listing_(list_on_host(top_, {ListingOf::kSteadySource, exclusions_})),
      is_folder_(lists_folder(packed_listing_)) {
  if (!is_folder_) check_top_of_source(listing(), top_);
}

const Listing& HostTree::listing() {
  const std::scoped_lock lock(mutex_);
  if (listing_.empty()) listing_ = guest::unpack_listing(packed_listing_);
  return listing_;
}

std::vector<HostTree::Range> HostTree::keep_contents(const SyncPlan& plan) {
  const std::scoped_lock lock(mutex_);
  if (!contents_) contents_ = open_temporary_file();
  std::vector<Range> ranges;
  for (const guest::ListedEntry& entry : plan.entries) {
    if (!entry.has_content()) continue;
    if (!kept_.contains(entry.path)) {
      const uint64_t start_bytes = contents_bytes_;
      guest::send_content(top_, entry, [&](ByteView bytes) {
        pwrite_all(contents_.get(), bytes, contents_bytes_, kKeptContentsName);
        contents_bytes_ += bytes.size();
      });
      kept_[entry.path] = {start_bytes, contents_bytes_ - start_bytes};
    }
    const Range range = kept_.at(entry.path);
    if (ranges.empty() || ranges.back().offset_bytes + ranges.back().size_bytes != range.offset_bytes)
      ranges.push_back({range.offset_bytes, 0});
    ranges.back().size_bytes += range.size_bytes;
  }
  return ranges;
}

void HostTree::send(const Place& destination, const std::string& user, guest::TrustedTimes trusted_times,
                    Progress& progress) {
  const SyncOptions options{.exclusions = exclusions_, .user = user, .trusted_times = trusted_times};
  SyncReceiver receiver(destination, options);
  const SyncPlan plan = receiver.plan(listing(), top_);
  const std::vector<Range> ranges = keep_contents(plan);
  const auto send = [&](int output) {
    std::vector<std::byte> buffer(agent::kMaxDataBytes);
    for (const Range range : ranges) {
      for (uint64_t done = 0; done < range.size_bytes; done += buffer.size()) {
        const MutableBytes part =
            MutableBytes(buffer).first(std::min<uint64_t>(buffer.size(), range.size_bytes - done));
        pread_exact(contents_.get(), part, range.offset_bytes + done, kKeptContentsName);
        write_all(output, part, "the copy");
      }
    }
  };
  receiver.receive(plan, send, progress);
}

}  // namespace aenv::vm
