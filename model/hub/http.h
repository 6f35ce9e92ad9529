#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "model/hub/name.h"
#include "model/hub/progress.h"

namespace diemux::hub {

// A failure that another try may not meet.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message, std::uint64_t asked_wait_s = 0)
      : Error(message), wait_s(asked_wait_s) {}

  std::uint64_t wait_s;  // What the server asks for, or 0.
};

class NotFoundError : public Error {
 public:
  using Error::Error;
};

// GET requests to one hub. The token goes to that hub alone, never where it redirects.
class Http {
 public:
  Http(std::string endpoint, std::string token);

  // Of a piece in its file, as the server says.
  struct Place {
    std::uint64_t offset = 0;
    std::optional<std::uint64_t> file_bytes;
  };

  struct Fetch {
    std::string path;  // Below the endpoint.
    std::uint64_t from = 0;
    // A server may ignore `from`, so each piece comes with its place.
    std::function<void(const Place& place, std::string_view bytes)> on_data;
    std::function<void()> on_tick;  // At least once a second.
  };

  // Returns the path of the next page, if there is one. What a callback throws passes through.
  std::string get(const Fetch& fetch);

  static std::string escape_path(std::string_view path);
  // The endpoint without any user name and password, for messages.
  std::string shown_endpoint() const;

 private:
  void set_options();
  std::string next_page(const std::string& path) const;
  [[noreturn]] void refuse(long status, const std::string& url) const;

  std::string endpoint_;
  std::string token_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Runs `attempt` until it does not throw TransientError, waiting longer each time or as long as the
// server asks, and gives up after a few tries in a row that do not raise `progress`.
void retry(const std::function<void()>& attempt, const std::function<std::uint64_t()>& progress,
           const OnProgress& on_progress);

}  // namespace diemux::hub
