#pragma once

// Who may ask for what.

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/http/message.h"

namespace diemux::api {

enum class Audience {
  kAnyone,
  kClients,     // Whoever can open the socket; on TCP, those with a key, if there are keys.
  kLocalUsers,  // Whoever can open the socket.
  kOperators,   // Root and the daemon's own user, on the socket.
};

inline constexpr const char* kForeignPage =
    "requests from web pages need the daemon to have an API key, or their origin to be in "
    "allowed_origins";

class Access {
 public:
  Access(std::vector<std::string> api_keys, std::vector<std::string> origins, uid_t own_uid)
      : api_keys_(std::move(api_keys)), origins_(std::move(origins)), own_uid_(own_uid) {}

  // If not, the route does not exist for this peer.
  static bool offers(Audience audience, const http::Peer& peer);
  // Throws Error.
  void check(Audience audience, const http::Request& request) const;
  // Whether the web page that has sent the request may read the answer. False if none has.
  bool admits_page(const http::Request& request) const;
  // Tells apart the clients that take turns in a queue.
  std::uint64_t client_of(const http::Request& request) const;

 private:
  // One past the last, if the request has none of the keys.
  std::size_t key_index(const http::Request& request) const;

  std::vector<std::string> api_keys_;
  std::vector<std::string> origins_;  // Of the pages that need no key.
  uid_t own_uid_;
};

}  // namespace diemux::api
