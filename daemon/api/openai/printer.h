#pragma once

// Replies and errors in the form that OpenAI's clients read.

#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "daemon/api/dialect.h"

namespace diemux::api::openai {

enum class Route {
  kChat,
  kText,
  kMiddle,  // Mistral's way to fill a gap: a request like kText's, and a reply like kChat's.
};

// How the client wants its reply.
struct Delivery {
  Route route = Route::kChat;
  bool stream = false;
  bool stream_usage = false;
  bool logprobs = false;
  bool progress = false;
  std::uint32_t inputs = 1;
  std::uint32_t copies = 1;
  std::set<std::string> custom_tools;
};

std::unique_ptr<Printer> make_printer(const Delivery& delivery);

http::Response refusal(const Error& error);

}  // namespace diemux::api::openai
