#include "daemon/api/printing.h"

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>
#include <random>

namespace diemux::api {

std::string random_id(std::string prefix) {
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyz";
  thread_local std::mt19937_64 random(std::uint64_t{std::random_device()()} << 32 |
                                      std::random_device()());
  for (int i = 0; i < 24; ++i) prefix += kDigits[random() % kDigits.size()];
  return prefix;
}

std::string timestamp(std::time_t time) {
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}Z", fmt::gmtime(time));
}

void begin_stream(http::Responder& client, std::string_view keep_alive, const char* content_type) {
  client.begin({.content_type = content_type,
                .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}},
               keep_alive);
}

void send_data(http::Responder& client, const Json& data) {
  client.write("data: " + json::to_text(data) + "\n\n");
}

void send_typed(http::Responder& client, const Json& data) {
  client.write(fmt::format("event: {}\ndata: {}\n\n", data.at("type").get<std::string>(),
                           json::to_text(data)));
}

http::Response error_response(const Error& error, const Json& body) {
  http::Response response = json_response(body, error.status);
  if (error.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (error.status == 429 || error.status == 503) response.headers["Retry-After"] = "5";
  return response;
}

Json timings_object(const reply::Usage& usage) {
  const auto rate = [](double tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
  };
  const std::uint32_t computed = usage.prompt_tokens - usage.cached_tokens;
  Json timings = {{"cache_n", usage.cached_tokens},
                  {"prompt_n", computed},
                  {"prompt_ms", 1000 * usage.prompt_s},
                  {"prompt_per_second", rate(computed, usage.prompt_s)},
                  {"predicted_n", usage.generated_tokens},
                  {"predicted_ms", 1000 * usage.reply_s},
                  // The first token comes out of the prompt's work.
                  {"predicted_per_second", rate(usage.generated_tokens - 1.0, usage.reply_s)}};
  if (usage.drafted_tokens > 0) {
    timings["draft_n"] = usage.drafted_tokens;
    timings["draft_n_accepted"] = usage.accepted_drafts;
  }
  return timings;
}

}  // namespace diemux::api
