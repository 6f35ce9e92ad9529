#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace diemux::http {

struct Peer {
  std::optional<uid_t> uid;  // Vouched for by the kernel. Only a Unix socket's peer has one.
  std::string address;       // Of a TCP peer.
};

struct Request {
  std::string method;
  std::string path;                            // Percent-decoded, without the query.
  std::map<std::string, std::string> headers;  // By name, in lower case. Repeats are joined.
  std::string body;
  Peer peer;

  // Empty if there is none.
  std::string_view header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

struct Response {
  unsigned status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers;
  // Follows `body`. A large one comes in pieces, so that it is never copied whole.
  std::shared_ptr<const std::vector<std::string>> more_body;
};

// The answer to one request: respond(); or begin(), any number of write(), and end(). No call
// blocks, and all do nothing once the client has left or the answer is complete.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void respond(const Response& response) = 0;
  // Sends the status and the headers at once, and ignores the body. Until end(), `keep_alive` is
  // written whenever nothing else has been for a while.
  virtual void begin(const Response& response, std::string_view keep_alive) = 0;
  virtual void write(std::string_view bytes) = 0;
  virtual void end() = 0;

  virtual bool is_open() const = 0;
  // Called if the client leaves before the answer is complete; never from within the calls above.
  virtual void on_abandon(std::function<void()> callback) = 0;
};

}  // namespace diemux::http
