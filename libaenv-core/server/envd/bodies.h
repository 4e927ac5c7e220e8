#pragma once

#include <functional>
#include <optional>
#include <string>

// Streaming decoders for the bodies of file uploads, which use bounded memory. Malformed input is kUsage.
namespace aenv::server {

// Returns the next piece of a body, which is valid until the next call. An empty piece means the end.
using Body = std::function<std::string_view()>;

Body gunzip(Body compressed);

// Returns the value of the parameter `name=value` or `name="value"` in a header.
std::optional<std::string> header_parameter(std::string_view header, std::string_view name);

// Reads a multipart/form-data body.
class Multipart {
 public:
  struct Part {
    std::string name;
    std::string file_name;
  };

  Multipart(Body body, std::string_view boundary);
  // Skips the rest of the current part, and returns the next part, or nullopt after the last.
  std::optional<Part> next_part();
  // Returns the next piece of the current part, as a Body does.
  std::string_view read();

 private:
  void fill();

  Body body_;
  const std::string delimiter_;
  std::string buffer_ = "\r\n";  // so that the first delimiter follows a CRLF, like the others
  size_t taken_ = 0;
};

}  // namespace aenv::server
