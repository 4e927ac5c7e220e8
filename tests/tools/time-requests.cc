// time-requests Sends the requests on stdin one after another, over connections that it keeps, and prints for
// each its URL and how many milliseconds it took. A request that fails ends the program. A request is a line
// of JSON with "url" and "target", and perhaps "method", "headers" and "body".

#include <csignal>
#include <iostream>

#include "base/json.h"
#include "http/client.h"

int main() try {
  using namespace aenv;
  std::signal(SIGPIPE, SIG_IGN);
  std::map<std::string, http::Client> clients;
  for (std::string line; std::getline(std::cin, line);) {
    const Json json = Json::parse(line);
    const std::string url = json.at("url");
    const auto headers = json.value("headers", std::map<std::string, std::string>());
    const http::Request request{json.value("method", "GET"),
                                json.at("target"),
                                {headers.begin(), headers.end()},
                                json.value("body", "")};
    http::Client& client = clients.try_emplace(url, http::Url::parse(url), std::nullopt, url).first->second;

    const Clock::time_point began = Clock::now();
    const http::Response response = client.send(request, Deadline::after(std::chrono::minutes(1)));
    const double elapsed_ms = milliseconds_since(began);
    if (!response.ok()) fail(ErrorCode::kFailed, "{}{}: {}", url, request.target, response.message());
    std::cout << fmt::format("{} {:.4f}\n", url, elapsed_ms);
  }
} catch (const std::exception& error) {
  std::cerr << "time-requests: " << error.what() << '\n';
  return 1;
}
