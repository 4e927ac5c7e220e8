#pragma once

#include "guest/init/file_jobs.h"
#include "server/common/http_types.h"
#include "server/envd/guest_job.h"
#include "server/envd/reply_budget.h"

// The host's side of guest/init/file_jobs.h.
namespace aenv::server {

// Puts records together from output, however that is cut up.
class RecordLines {
 public:
  void add(std::string_view bytes) { text_ += bytes; }
  // Returns the next whole record, in the form that `agent::decode` takes.
  std::optional<std::string> next();
  // What follows the last record that was taken.
  std::string take_rest();

 private:
  std::string text_;
  size_t taken_ = 0;
};

// Throws the failure that a record reports, with the code that fits it.
guest::FileInfo decode_file_info(std::string_view record);
std::vector<std::string> file_job_words(std::string_view job, const guest::FileRequest& request);

class FileJob {
 public:
  FileJob(UniqueFd agent, std::string_view job, const guest::FileRequest& request, const Exchange& exchange,
          Deadline deadline = Deadline::never());

  // The only or first record.
  guest::FileInfo one();
  // Every record, unless they are too many to hold. They count as a reply in memory while this job lasts.
  std::vector<guest::FileInfo> all();
  guest::Usage usage();
  // For "write", before its record. A job that has failed throws its reason.
  void write(std::string_view bytes);
  // For "read": replies with the file.
  void send_file(Exchange& exchange);

 private:
  std::optional<std::string> next_record();

  GuestJob job_;
  const Deadline deadline_;
  RecordLines lines_;
  ReplyBudget budget_;
};

}  // namespace aenv::server
