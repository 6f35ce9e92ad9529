#pragma once

// A reply in the form that OpenAI's clients read, whole or as server-sent events.

#include <cstdint>
#include <ctime>
#include <memory>
#include <string>
#include <vector>

#include "daemon/api/error.h"
#include "daemon/api/job.h"
#include "daemon/http/message.h"
#include "model/chat/reply_parser.h"

namespace diemux::api {

struct TokenCounts {
  std::uint32_t prompt = 0;
  std::uint32_t cached = 0;  // Of the prompt's.
  std::uint32_t generated = 0;
};

class Answer {
 public:
  // The tokenizer must outlive this.
  Answer(const Delivery& delivery, std::string model, const text::Tokenizer& tokenizer,
         std::shared_ptr<http::Responder> responder);

  // Sends a stream's headers. A whole answer waits, so that a failure can still set its status.
  void open();
  void add_logprobs(const kernels::Prediction& prediction);
  void add(const chat::Reply& part);
  // Tells the client of a stream that has been silent since the last call that it is alive.
  void keep_alive();
  void finish(bool is_cut_short, const TokenCounts& counts);
  void fail(const Error& error);

 private:
  Json envelope() const;
  Json choice(const chat::Reply& part, const Json& finish_reason);
  Json message(const chat::Reply& part);
  Json take_chat_logprobs();
  Json take_text_logprobs();
  void send_choice(Json choice);
  void send_event(const std::string& data);

  Delivery delivery_;
  std::string model_;
  const text::Tokenizer& tokenizer_;
  std::shared_ptr<http::Responder> responder_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);

  bool is_streaming_ = false;
  bool has_been_silent_ = false;
  std::uint32_t calls_sent_ = 0;
  std::size_t text_offset_ = 0;  // In characters, of the next token with logprobs.
  chat::Reply unsent_;
  std::vector<kernels::Prediction> unsent_logprobs_;
};

}  // namespace diemux::api
