#include "daemon/api/openai/models.h"

#include <nlohmann/json.hpp>

#include "daemon/api/model_choice.h"
#include "daemon/api/printing.h"

namespace diemux::api::openai {
namespace {

// Anthropic's clients use the same routes, and read other fields.
bool is_anthropic(const http::Request& request) {
  return !request.header("anthropic-version").empty();
}

// Clients look for the context under several names.
Json model_object(const service::Card& card, const http::Request& request) {
  const Json context = card.context > 0 ? Json(card.context) : Json();
  if (is_anthropic(request)) {
    return {{"id", card.name},           {"type", "model"},
            {"display_name", card.name}, {"created_at", timestamp(card.created)},
            {"lifecycle", "active"},     {"max_input_tokens", context}};
  }
  return {{"id", card.name},      {"object", "model"},         {"created", card.created},
          {"owned_by", "diemux"}, {"context_length", context}, {"max_model_len", context}};
}

}  // namespace

http::Response get_models(const http::Request& request, service::Fleet& fleet) {
  Json list = {{"object", "list"}, {"data", Json::array()}};
  for (const service::Card& card : cards_of(fleet)) {
    list["data"].push_back(model_object(card, request));
  }
  if (is_anthropic(request)) list["has_more"] = false;
  return json_response(list);
}

http::Response get_model(const http::Request& request, service::Fleet& fleet) {
  return json_response(
      model_object(require_card(fleet, request.path.substr(kModelPath.size())), request));
}

}  // namespace diemux::api::openai
