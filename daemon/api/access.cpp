#include "daemon/api/access.h"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "daemon/api/error.h"
#include "daemon/config/config.h"

namespace diemux::api {
namespace {

// Takes as long wherever the first difference lies. Digests hide the secret's length too.
bool is_same_secret(std::string_view offered, std::string_view secret) {
  const auto digest = [](std::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    if (EVP_Digest(text.data(), text.size(), bytes.data(), nullptr, EVP_sha256(), nullptr) != 1) {
      throw Error(500, "OpenSSL cannot compute SHA-256");
    }
    return bytes;
  };
  return CRYPTO_memcmp(digest(offered).data(), digest(secret).data(), SHA256_DIGEST_LENGTH) == 0;
}

// A page that this daemon has served. Any other name than these could be made to resolve to the
// loopback address, by whoever owns it.
bool is_own_page(std::string_view origin, std::string_view host) {
  const std::size_t colon = host.ends_with(']') ? host.npos : host.rfind(':');
  return origin == fmt::format("http://{}", host) &&
         config::is_loopback(fmt::format("{}:0", host.substr(0, colon)));
}

std::string_view bearer_token(const http::Request& request) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view header = request.header("authorization");
  const bool is_bearer = header.size() > kScheme.size() &&
                         strncasecmp(header.data(), kScheme.data(), kScheme.size()) == 0;
  return is_bearer ? header.substr(kScheme.size()) : "";
}

}  // namespace

bool Access::offers(Audience audience, const http::Peer& peer) {
  return peer.uid || audience == Audience::kAnyone || audience == Audience::kClients;
}

void Access::check(Audience audience, const http::Request& request) const {
  const std::optional<uid_t>& uid = request.peer.uid;
  if (audience == Audience::kOperators && uid != 0U && uid != own_uid_) {
    throw Error(403, "only root and the daemon's own user may control it");
  }
  if (uid || audience == Audience::kAnyone) return;
  if (!api_keys_.empty() && key_index(request) == api_keys_.size()) {
    throw Error(401, "send one of the daemon's API keys, as `Authorization: Bearer KEY`", "",
                "invalid_api_key");
  }
  // Any web page can have a browser post to a loopback port.
  const std::string_view origin = request.header("origin");
  if ((origin.starts_with("http") || origin == "null") && !admits_page(request)) {
    throw Error(403, kForeignPage);
  }
}

bool Access::admits_page(const http::Request& request) const {
  const std::string_view origin = request.header("origin");
  if (origin.empty()) return false;
  if (std::ranges::count(origins_, origin) > 0) return true;
  // The socket asks for no key, even if a proxy has put it on the network.
  return !request.peer.uid && (!api_keys_.empty() || is_own_page(origin, request.header("host")));
}

std::uint64_t Access::client_of(const http::Request& request) const {
  if (request.peer.uid) return *request.peer.uid;
  return std::hash<std::string>()(fmt::format("{} {}", request.peer.address, key_index(request)));
}

std::size_t Access::key_index(const http::Request& request) const {
  std::size_t found = api_keys_.size();
  for (const std::string_view offered : {bearer_token(request), request.header("x-api-key")}) {
    for (std::size_t i = 0; i < api_keys_.size() && !offered.empty(); ++i) {
      if (is_same_secret(offered, api_keys_[i])) found = i;
    }
  }
  return found;
}

}  // namespace diemux::api
