#pragma once

// A running daemon, as the commands that talk to it see it.

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace diemux::client {

using Json = nlohmann::ordered_json;

// The daemon answered with an error.
class DaemonError : public std::runtime_error {
 public:
  DaemonError(const std::string& message, std::string error_code)
      : std::runtime_error(message), code(std::move(error_code)) {}
  std::string code;
};

class NoDaemon : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Every call throws DaemonError, or std::runtime_error if there is no answer.
class Client {
 public:
  explicit Client(std::string socket) : socket_(std::move(socket)) {}

  Json get(const std::string& path) const;
  Json post(const std::string& path, const Json& body) const;
  // Passes on each server-sent event. False if an interrupt ended the stream.
  bool stream(const std::string& path, const Json& body,
              const std::function<void(const Json&)>& on_event) const;

 private:
  // Gives the body of a good answer to `on_bytes`. False if `interruptible` and interrupted.
  bool exchange(const std::string& path, const Json* body, bool interruptible,
                const std::function<void(std::string_view)>& on_bytes) const;

  std::string socket_;
};

}  // namespace diemux::client
