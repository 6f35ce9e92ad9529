#pragma once

// From the body of a completion request to something that an engine can run.

#include <memory>
#include <string>
#include <vector>

#include "daemon/api/json.h"
#include "daemon/engine/request.h"
#include "daemon/service/fleet.h"
#include "model/chat/reply_format.h"

namespace diemux::api {

enum class Route { kChat, kText };

// How the client wants its answer.
struct Delivery {
  Route route = Route::kChat;
  bool stream = false;
  bool stream_usage = false;
  bool logprobs = false;
  std::uint32_t top_logprobs = 0;
};

struct Job {
  std::shared_ptr<service::ServedModel> model;  // First, since the request's grammar needs it.
  engine::Request request;
  Delivery delivery;
  chat::ReplyFormat reply_format;
  std::vector<std::string> stop_strings;
};

// Throws Error. Can take seconds, so it belongs on a thread of its own.
Job prepare_job(Route route, const std::string& body, const service::Fleet& fleet);

// Throws Error unless the model takes requests.
service::ModelStatus require_ready(const service::ServedModel& model);
// Throws Error, listing the models, unless `name` stands for one.
std::shared_ptr<service::ServedModel> require_model(const service::Fleet& fleet,
                                                    const std::string& name);

// The parts of prepare_job().
void reject_unsupported(const Fields& body, Route route);
void read_sampling(const Fields& body, std::uint32_t vocabulary, Job& job);
void read_conversation(const Fields& body, std::uint32_t vocabulary, Job& job);
void read_text_prompt(const Fields& body, std::uint32_t vocabulary, Job& job);

}  // namespace diemux::api
