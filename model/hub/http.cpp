#include "model/hub/http.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <chrono>
#include <exception>
#include <thread>

#include "model/gguf/io.h"
#include "model/hub/cache.h"

namespace diemux::hub {
namespace {

constexpr long kConnectTimeoutS = 30;
constexpr long kStallTimeoutS = 120;  // A mirror may fetch a file before it sends any of it.
constexpr long kMaxRedirects = 10;
constexpr int kMaxFruitlessTries = 4;
constexpr std::uint64_t kMaxWaitS = 600;  // Twice the window of the hub's limits.
constexpr int kTicksPerSecond = 4;

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::string header(CURL* curl, const char* name) {
  curl_header* found = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

// The number that follows `marker`, if one does.
std::optional<std::uint64_t> number_after(std::string_view text, std::string_view marker) {
  const std::size_t at = text.find(marker);
  std::uint64_t number = 0;
  if (at == text.npos ||
      std::from_chars(text.data() + at + marker.size(), text.data() + text.size(), number).ec !=
          std::errc()) {
    return std::nullopt;
  }
  return number;
}

// Of the answer's first byte.
Http::Place first_place(CURL* curl, std::uint64_t asked_offset) {
  if (status_of(curl) == 200) return {0, number_after(header(curl, "Content-Length"), "")};
  const std::string range = header(curl, "Content-Range");
  return {number_after(range, "bytes ").value_or(asked_offset), number_after(range, "/")};
}

// The hub gives the seconds until its limit is reset in a header of its own, as `"api";r=0;t=55`.
std::uint64_t asked_wait_s(CURL* curl) {
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
  if (seconds > 0 || status_of(curl) != 429) return std::max<curl_off_t>(seconds, 0);
  return number_after(header(curl, "RateLimit"), ";t=").value_or(0);
}

// Exceptions must not cross libcurl, so a callback keeps them here.
struct Transfer {
  CURL* curl;
  const Http::Fetch& fetch;
  std::optional<Http::Place> place;  // Of the next piece.
  std::exception_ptr failure;

  template <typename Work>
  bool guard(const Work& work) {
    try {
      if (!failure) work();
    } catch (...) {
      failure = std::current_exception();
    }
    return !failure;
  }

  static std::size_t on_data(char* data, std::size_t, std::size_t bytes, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    const long status = status_of(transfer.curl);
    if (status != 200 && status != 206) return 0;
    const auto pass_on = [&] {
      if (!transfer.place) transfer.place = first_place(transfer.curl, transfer.fetch.from);
      transfer.fetch.on_data(*transfer.place, {data, bytes});
      transfer.place->offset += bytes;
    };
    return transfer.guard(pass_on) ? bytes : 0;
  }

  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    return transfer.guard(transfer.fetch.on_tick) ? 0 : 1;
  }
};

bool is_transient(CURLcode code) {
  constexpr std::array kCodes{
      CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT,   CURLE_PARTIAL_FILE,
      CURLE_OPERATION_TIMEDOUT,   CURLE_SSL_CONNECT_ERROR, CURLE_GOT_NOTHING,
      CURLE_SEND_ERROR,           CURLE_RECV_ERROR,        CURLE_HTTP2,
      CURLE_HTTP2_STREAM};
  return std::find(kCodes.begin(), kCodes.end(), code) != kCodes.end();
}

}  // namespace

Http::Http(std::string endpoint, std::string token)
    : endpoint_(std::move(endpoint)),
      token_(std::move(token)),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) throw Error("libcurl cannot start");
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
  if (!endpoint_.starts_with("https://") && !endpoint_.starts_with("http://")) {
    throw Error("HF_ENDPOINT must begin with https:// or http://");
  }
  if (!std::all_of(token_.begin(), token_.end(),
                   [](unsigned char c) { return std::isgraph(c) != 0; })) {
    throw Error(
        "HF_TOKEN, or the token that `hf auth login` saved, holds a space or a control character");
  }
  set_options();
}

void Http::set_options() {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "diemux");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                   endpoint_.starts_with("https") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectTimeoutS);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallTimeoutS);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::on_data);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Transfer::on_tick);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (const std::string bundle = environment("SSL_CERT_FILE"); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }
  if (token_.empty()) return;
  // libcurl drops it when a redirect changes the host, the port or the scheme.
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token_.c_str());
}

std::string Http::get(const Fetch& fetch) {
  CURL* curl = curl_.get();
  Transfer transfer{curl, fetch};
  const std::string range = fmt::format("{}-", fetch.from);
  curl_easy_setopt(curl, CURLOPT_URL, (endpoint_ + fetch.path).c_str());
  curl_easy_setopt(curl, CURLOPT_RANGE, fetch.from == 0 ? nullptr : range.c_str());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  const CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);

  const std::string url = shown_endpoint() + gguf::printable(fetch.path);
  const long status = status_of(curl);
  if (status != 200 && status != 206 && (code == CURLE_OK || code == CURLE_WRITE_ERROR))
    refuse(status, url);
  if (code == CURLE_OK) return next_page(fetch.path);
  const std::string message =
      fmt::format("cannot fetch {}: {}; check the network and HF_ENDPOINT, and try again", url,
                  curl_easy_strerror(code));
  if (is_transient(code)) throw TransientError(message);
  throw Error(message);
}

void Http::refuse(long status, const std::string& url) const {
  std::string message = fmt::format("{} answered {}", url, status);
  if (const std::string reason = header(curl_.get(), "X-Error-Message"); !reason.empty())
    message += " (" + gguf::printable(reason) + ")";
  if (status == 408 || status == 429 || status >= 500)
    throw TransientError(message + "; try again later", asked_wait_s(curl_.get()));
  if (status == 401 || status == 403) {
    message += token_.empty()
                   ? "; check the name; a private or gated model needs HF_TOKEN, or `hf auth login`"
                   : "; check the name, and that the token's account has access to the model";
  }
  if (status == 404) throw NotFoundError(message + "; check the name");
  throw Error(message);
}

// Only the link's query is taken: a mirror passes on links to the hub behind it, and the token must
// not follow them.
std::string Http::next_page(const std::string& path) const {
  const std::string link = header(curl_.get(), "Link");
  const std::size_t end = link.find(">; rel=\"next\"");
  const std::size_t query = link.rfind('?', end);
  if (end == std::string::npos || query == std::string::npos) return "";
  return path.substr(0, path.find('?')) + link.substr(query, end - query);
}

std::string Http::shown_endpoint() const {
  const std::size_t at = endpoint_.rfind('@');
  return at == std::string::npos
             ? endpoint_
             : endpoint_.substr(0, endpoint_.find("//") + 2) + endpoint_.substr(at + 1);
}

std::string Http::escape_path(std::string_view path) {
  std::string escaped;
  for (const unsigned char c : path) {
    const bool plain = std::isalnum(c) != 0 || c == '/' || c == '-' || c == '_' || c == '.';
    escaped += plain ? std::string{static_cast<char>(c)} : fmt::format("%{:02X}", c);
  }
  return escaped;
}

void retry(const std::function<void()>& attempt, const std::function<std::uint64_t()>& progress,
           const OnProgress& on_progress) {
  std::uint64_t best = progress();
  for (int fruitless = 0;;) {
    std::uint64_t wait_s = 0;
    try {
      return attempt();
    } catch (const TransientError& error) {
      fruitless = progress() > best ? 0 : fruitless + 1;
      best = std::max(best, progress());
      wait_s = error.wait_s;
      if (wait_s > kMaxWaitS) throw Error(fmt::format("{}: in {} s", error.what(), wait_s));
      if (fruitless == kMaxFruitlessTries) throw;
    }
    const Progress waiting{wait_s > 0 ? fmt::format("waiting {} s, as the hub asks", wait_s)
                                      : "waiting to try again"};
    for (auto ticks = wait_s > 0 ? wait_s * kTicksPerSecond : 1U << fruitless; ticks > 0; --ticks) {
      on_progress(waiting);
      std::this_thread::sleep_for(std::chrono::milliseconds(1000 / kTicksPerSecond));
    }
  }
}

}  // namespace diemux::hub
