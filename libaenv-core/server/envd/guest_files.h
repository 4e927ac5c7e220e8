#pragma once

#include "guest/init/file_jobs.h"
#include "server/common/http_types.h"
#include "server/envd/guest_job.h"
#include "server/envd/reply_budget.h"

// The host's side of guest/init/file_jobs.h.
namespace aenv::server {

// Splits a job's output into records, one per line, however the bytes arrive.
class RecordLines {
 public:
  void add(std::string_view bytes) { text_ += bytes; }
  // Returns the next whole record, in the form that `agent::decode` takes.
  std::optional<std::string> next();
  // Removes and returns the bytes that follow the last record returned.
  std::string take_rest();

 private:
  std::string text_;
  size_t taken_ = 0;
};

// Decodes a record. If the record reports a failure, this throws it with the matching ErrorCode.
guest::FileInfo decode_file_info(std::string_view record);
std::vector<std::string> file_job_words(std::string_view job, const guest::FileRequest& request);

class FileJob {
 public:
  FileJob(UniqueFd agent, std::string_view job, const guest::FileRequest& request, const Exchange& exchange,
          Deadline deadline = Deadline::never());

  // Returns the job's first record.
  guest::FileInfo one();
  // Returns all of the job's records, or throws if they are too many to hold in memory. They count against a
  // ReplyBudget until this object is destroyed.
  std::vector<guest::FileInfo> all();
  guest::Usage usage();
  // Sends file content to a "write" job. Call this before reading the job's record. If the job has failed,
  // this throws the job's error.
  void write(std::string_view bytes);
  // Sends the file that a "read" job outputs as the HTTP reply.
  void send_file(Exchange& exchange);

 private:
  std::optional<std::string> next_record();

  GuestJob job_;
  const Deadline deadline_;
  RecordLines lines_;
  ReplyBudget budget_;
};

}  // namespace aenv::server
