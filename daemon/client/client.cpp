#include "daemon/client/client.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <cerrno>
#include <exception>
#include <memory>
#include <nlohmann/json.hpp>

#include "daemon/client/terminal.h"

namespace diemux::client {
namespace {

// Even a stream that has nothing to say sends keep-alives.
constexpr long kSilenceLimitS = 120;

struct Transfer {
  CURL* curl;
  const std::function<void(std::string_view)>& on_bytes;
  std::string error_body;
  std::exception_ptr failure;

  bool is_refused() const {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status >= 400;
  }
};

std::size_t receive(char* data, std::size_t /*size*/, std::size_t count, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  try {
    if (transfer.is_refused()) {
      transfer.error_body.append(data, count);
    } else {
      transfer.on_bytes({data, count});
    }
    return count;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

int check_interrupt(void*, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return take_interrupt() ? 1 : 0;
}

void throw_if_error(const Json& answer) {
  if (!answer.contains("error")) return;
  const Json& code = answer["error"].at("code");
  throw DaemonError(answer["error"].at("message"), code.is_string() ? code : "");
}

[[noreturn]] void throw_explained(CURL* curl, CURLcode code, const std::string& socket) {
  long cause = 0;
  curl_easy_getinfo(curl, CURLINFO_OS_ERRNO, &cause);
  if (code != CURLE_COULDNT_CONNECT) {
    throw std::runtime_error(
        fmt::format("no whole answer from the daemon at {}: {}", socket, curl_easy_strerror(code)));
  }
  if (cause == EACCES) {
    throw std::runtime_error(
        fmt::format("you may not use {}: join its group, or see socket_group", socket));
  }
  throw NoDaemon(
      fmt::format("no daemon listens at {}: start `diemux serve`, or give --socket", socket));
}

}  // namespace

Json Client::get(const std::string& path) const {
  std::string answer;
  exchange(path, nullptr, false, [&answer](std::string_view bytes) { answer += bytes; });
  return Json::parse(answer);
}

Json Client::post(const std::string& path, const Json& body) const {
  std::string answer;
  exchange(path, &body, false, [&answer](std::string_view bytes) { answer += bytes; });
  return Json::parse(answer);
}

bool Client::stream(const std::string& path, const Json& body,
                    const std::function<void(const Json&)>& on_event) const {
  constexpr std::string_view kData = "data: ";
  std::string pending;
  return exchange(path, &body, true, [&](std::string_view bytes) {
    pending += bytes;
    for (std::size_t end = 0; (end = pending.find('\n')) != std::string::npos;) {
      const std::string line = pending.substr(0, end);
      pending.erase(0, end + 1);
      if (!line.starts_with(kData) || line == "data: [DONE]") continue;
      const Json event = Json::parse(line.substr(kData.size()));
      throw_if_error(event);
      on_event(event);
    }
  });
}

bool Client::exchange(const std::string& path, const Json* body, bool interruptible,
                      const std::function<void(std::string_view)>& on_bytes) const {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) throw std::runtime_error("libcurl failed to start");
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  Transfer transfer{.curl = curl, .on_bytes = on_bytes};
  curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, socket_.c_str());
  curl_easy_setopt(curl, CURLOPT_URL, ("http://localhost" + path).c_str());
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_interrupt);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, interruptible ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kSilenceLimitS);
  if (body != nullptr) {
    const std::string text = body->dump(-1, ' ', false, Json::error_handler_t::replace);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, text.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code == CURLE_ABORTED_BY_CALLBACK) return false;
  if (code != CURLE_OK) throw_explained(curl, code, socket_);
  if (transfer.is_refused()) {
    throw_if_error(Json::parse(transfer.error_body, nullptr, /*allow_exceptions=*/false));
    throw std::runtime_error(fmt::format("whatever listens at {} is not diemux", socket_));
  }
  return true;
}

}  // namespace diemux::client
