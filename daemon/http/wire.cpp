#include "daemon/http/wire.h"

#include <fmt/chrono.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>

namespace diemux::http {
namespace {

constexpr std::size_t kMaxQuotedBytes = 100;

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

}  // namespace

std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  const std::string scheme = lower_case(target.substr(0, target.find("://")));
  if ((scheme == "http" || scheme == "https") && scheme.size() < target.size()) {
    const std::size_t slash = target.find('/', scheme.size() + 3);
    target = slash == target.npos ? "/" : target.substr(slash);
  }
  std::string path;
  for (std::size_t i = 0; i < target.size(); ++i) {
    const char* digits = target.data() + i + 1;
    unsigned char byte = 0;
    if (target[i] == '%' && i + 2 < target.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      path += static_cast<char>(byte);
      i += 2;
    } else {
      path += target[i];
    }
  }
  return path;
}

void add_header(Request& request, std::string_view name, std::string_view value) {
  const auto [entry, is_new] = request.headers.try_emplace(lower_case(name), value);
  if (!is_new) entry->second.append(", ").append(value);
}

// RFC 9112, sections 3.2 and 6. The Host may be missing, or be a path: clients of Unix sockets send
// both.
std::optional<Objection> object_to_head(const Request& request, bool is_http_1_0) {
  if (request.header("host").find_first_of(" \t") != std::string_view::npos) {
    return Objection{400, "the request must have one valid Host header"};
  }
  if (request.headers.contains("transfer-encoding")) {
    const std::string codings = lower_case(request.header("transfer-encoding"));
    if (is_http_1_0 || request.headers.contains("content-length") ||
        !codings.ends_with("chunked")) {
      return Objection{400,
                       "Transfer-Encoding must end in chunked, and needs HTTP/1.1 and no "
                       "Content-Length"};
    }
    if (codings != "chunked") {
      return Objection{501, fmt::format("the Transfer-Encoding '{}' is not supported",
                                        codings.substr(0, kMaxQuotedBytes))};
    }
  }
  const std::string encoding = lower_case(request.header("content-encoding"));
  // Some Java clients name the body's character set here.
  if (encoding.empty() || encoding == "identity" || encoding == "utf-8") return std::nullopt;
  return Objection{415, fmt::format("the Content-Encoding '{}' is not supported; send the body "
                                    "uncompressed",
                                    encoding.substr(0, kMaxQuotedBytes))};
}

std::string current_date() {
  return fmt::format("{:%a, %d %b %Y %H:%M:%S} GMT", fmt::gmtime(std::time(nullptr)));
}

Peer peer_of(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (getpeername(socket, address, &size) != 0) return {};
  if (address->sa_family == AF_UNIX) {
    ucred credentials{};
    size = sizeof credentials;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) return {};
    return {.uid = credentials.uid};
  }
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return {.address = host.data()};
}

std::string address_of(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getsockname(socket, address, &size);
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string name = host.data();
  return (address->sa_family == AF_INET6 ? "[" + name + "]" : name) + ":" + port.data();
}

}  // namespace diemux::http
