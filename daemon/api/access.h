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

class Access {
 public:
  Access(std::vector<std::string> api_keys, uid_t own_uid)
      : api_keys_(std::move(api_keys)), own_uid_(own_uid) {}

  // If not, the route does not exist for this peer.
  static bool offers(Audience audience, const http::Peer& peer);
  // Throws Error.
  void check(Audience audience, const http::Request& request) const;
  // Tells apart the clients that take turns in a queue.
  std::uint64_t client_of(const http::Request& request) const;

 private:
  // One past the last, if the request has none of the keys.
  std::size_t key_index(const http::Request& request) const;

  std::vector<std::string> api_keys_;
  uid_t own_uid_;
};

}  // namespace diemux::api
