#pragma once

// An HTTP server on loopback, for the faults that real servers cannot be made to show.

#include <netinet/in.h>
#include <sys/socket.h>

#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/socket.h"
#include "base/text.h"

namespace aenv::test {

struct Request {
  std::string method;
  std::string target;
  std::map<std::string, std::string> headers;  // with names in lower case
  std::string body;
};

inline std::string reply(int status, const std::string& body = "", const std::string& headers = "") {
  return fmt::format("HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", status,
                     body.size(), headers.empty() ? "" : headers + "\r\n", body);
}

// The part of `content` that the request's Range asks for.
inline std::string reply_with_range(Request& request, const std::string& content) {
  const std::string range = request.headers["range"].substr(std::string_view("bytes=").size());
  const size_t first = std::stoul(range);
  const size_t last = std::stoul(range.substr(range.find('-') + 1));
  return reply(206, content.substr(first, last + 1 - first),
               fmt::format("Content-Range: bytes {}/{}", range, content.size()));
}

// Serves one connection at a time. The handler returns the bytes to send before the connection is closed; if
// there are none, it stays open and silent.
class Server {
 public:
  explicit Server(std::function<std::string(Request&)> handler) : handler_(std::move(handler)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (::bind(listener_.get(), generic, size) != 0 || ::listen(listener_.get(), 64) != 0 ||
        ::getsockname(listener_.get(), generic, &size) != 0) {
      fail_errno("listening");
    }
    host_ = fmt::format("127.0.0.1:{}", ntohs(address.sin_port));
    thread_ = std::jthread([this] {
      while (UniqueFd client{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
        serve(std::move(client));
    });
  }
  ~Server() { ::shutdown(listener_.get(), SHUT_RDWR); }

  [[nodiscard]] const std::string& host() const { return host_; }
  [[nodiscard]] std::string url(const std::string& path = "/") const { return "http://" + host_ + path; }
  std::vector<Request> requests() {
    const std::lock_guard lock(mutex_);
    return requests_;
  }

 private:
  static Request read_request(int client) {
    std::string head;
    for (std::string byte(1, '\0'); !head.ends_with("\r\n\r\n"); head += byte) {
      if (read_some(client, as_mutable_bytes(byte), "client") == 0)
        fail(ErrorCode::kFailed, "the client left");
    }
    const auto lines = split(head, '\n');
    const auto words = split(lines.front(), ' ');
    Request request{std::string(words.at(0)), std::string(words.at(1))};
    for (const std::string_view line : std::span(lines).subspan(1)) {
      request.headers[to_lower(line.substr(0, line.find(':')))] = trim(line.substr(line.find(':') + 1));
    }
    if (request.headers.contains("expect"))
      write_all(client, as_bytes("HTTP/1.1 100 Continue\r\n\r\n"), "client");
    request.body.resize(parse_unsigned(request.headers["content-length"]).value_or(0));
    read_up_to(client, as_mutable_bytes(request.body), "client");
    return request;
  }

  void serve(UniqueFd client) {
    try {
      Request request = read_request(client.get());
      {
        const std::lock_guard lock(mutex_);
        requests_.push_back(request);
      }
      const std::string bytes = handler_(request);
      if (bytes.empty()) return silent_.push_back(std::move(client));
      send_all(client.get(), as_bytes(bytes), "client", Deadline::never());
    } catch (const Error&) {
      // A client may hang up whenever it likes.
    }
  }

  std::function<std::string(Request&)> handler_;
  UniqueFd listener_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string host_;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::vector<UniqueFd> silent_;
  std::jthread thread_;
};

}  // namespace aenv::test
