#pragma once

#include <functional>
#include <optional>
#include <string>

// The forms in which files are uploaded, read in bounded memory. Whatever is malformed is kUsage.
namespace aenv::server {

// Gives the next piece, valid until the next call. Empty at the end.
using Body = std::function<std::string_view()>;

Body gunzip(Body compressed);

// `name=value` or `name="value"` among a header's parameters.
std::optional<std::string> header_parameter(std::string_view header, std::string_view name);

// multipart/form-data.
class Multipart {
 public:
  struct Part {
    std::string name;
    std::string file_name;
  };

  Multipart(Body body, std::string_view boundary);
  // Skips what is left of the current part, and returns the next. Empty at the end.
  std::optional<Part> next_part();
  // Returns the next piece of the current part, as a Body does.
  std::string_view read();

 private:
  void fill();

  Body body_;
  const std::string delimiter_;
  std::string buffer_ = "\r\n";  // so that the first delimiter is like the others
  size_t taken_ = 0;
};

}  // namespace aenv::server
