#pragma once

// What the dialects' printers share.

#include <ctime>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "daemon/api/dialect.h"

namespace diemux::api {

// Gives each event to the `take` of `Self` for its kind, if it has one, and then calls flush().
template <typename Self>
class EventPrinter : public Printer {
 public:
  void print(std::span<const reply::Event> events, http::Responder& client) final {
    client_ = &client;
    for (const reply::Event& event : events) {
      std::visit([this](const auto& known) { offer(static_cast<Self&>(*this), known); }, event);
    }
    flush();
  }

 protected:
  virtual void flush() {}
  // During print().
  http::Responder& client() const { return *client_; }

 private:
  template <typename Event>
  static void offer(Self& self, const Event& event) {
    if constexpr (requires { self.take(event); }) self.take(event);
  }

  http::Responder* client_ = nullptr;
};

std::string random_id(std::string prefix);

// As RFC 3339 writes it.
std::string timestamp(std::time_t time);

inline constexpr std::string_view kCommentKeepAlive = ": keep-alive\n\n";

void begin_stream(http::Responder& client, std::string_view keep_alive = kCommentKeepAlive,
                  const char* content_type = "text/event-stream");
// A server-sent event without a name.
void send_data(http::Responder& client, const Json& data);
// One that is named after its "type".
void send_typed(http::Responder& client, const Json& data);

// With the headers that the error's status calls for.
http::Response error_response(const Error& error, const Json& body);

// An extension of llama.cpp's, from which front ends show speeds.
Json timings_object(const reply::Usage& usage);

}  // namespace diemux::api
