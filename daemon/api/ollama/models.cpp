#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "daemon/api/model_choice.h"
#include "daemon/api/ollama/ollama.h"
#include "daemon/api/printing.h"
#include "daemon/api/reading.h"

namespace diemux::api::ollama {
namespace {

using service::Card;

// Clients refuse a server that is too old, so this is the release whose API is followed.
constexpr const char* kApiVersion = "0.12.0";
// No model leaves because of the time alone.
constexpr const char* kNever = "2200-01-01T00:00:00Z";

std::string parameter_size(std::uint64_t parameters) {
  const auto count = static_cast<double>(parameters);
  return count >= 1e9 ? fmt::format("{:.1f}B", count / 1e9) : fmt::format("{:.2f}M", count / 1e6);
}

Json details_of(const service::Description& model) {
  return {{"parent_model", ""},
          {"format", "gguf"},
          {"family", model.architecture},
          {"families", Json::array({model.architecture})},
          {"parameter_size", parameter_size(model.parameters)},
          {"quantization_level", model.weight_type}};
}

Json entry_of(const Card& card) {
  // Clients only tell models apart by it, and cut it short.
  const std::uint64_t digest = card.description.fingerprint ^ std::hash<std::string>()(card.name);
  return {{"name", card.name},
          {"model", card.name},
          {"modified_at", timestamp(card.created)},
          {"size", card.description.weight_bytes},
          {"digest", fmt::format("{0:016x}{0:016x}{0:016x}{0:016x}", digest)},
          {"details", details_of(card.description)}};
}

}  // namespace

http::Response get_tags(const http::Request& /*request*/, service::Fleet& fleet) {
  Json models = Json::array();
  for (const Card& card : cards_of(fleet)) models.push_back(entry_of(card));
  return json_response({{"models", models}});
}

http::Response get_ps(const http::Request& /*request*/, service::Fleet& fleet) {
  Json models = Json::array();
  for (const Card& card : cards_of(fleet)) {
    if (!card.is_resident) continue;
    models.push_back(entry_of(card));
    models.back().update({{"expires_at", kNever},
                          {"size_vram", card.description.weight_bytes},
                          {"context_length", card.context}});
  }
  return json_response({{"models", models}});
}

http::Response get_version(const http::Request& /*request*/, service::Fleet& /*fleet*/) {
  return json_response({{"version", kApiVersion}, {"diemux", DIEMUX_VERSION}});
}

http::Response post_show(const http::Request& request, service::Fleet& fleet) {
  const Fields body = parse_body(request.body);
  const Card card =
      require_card(fleet, body.text(is_something(body["model"]) ? "model" : "name").value_or(""));
  const service::Description& model = card.description;
  Json capabilities = Json::array();
  const bool generates = model.pooling == arch::Pooling::kNone;
  if (model.pooling != arch::Pooling::kRank)
    capabilities.push_back(generates ? "completion" : "embedding");
  if (generates && model.calls_tools) capabilities.push_back("tools");
  if (generates && model.reasons) capabilities.push_back("thinking");
  if (generates && model.fills_in) capabilities.push_back("insert");
  Json facts = {{"general.architecture", model.architecture},
                {"general.basename", card.name},
                {"general.parameter_count", model.parameters}};
  if (model.width > 0) facts[model.architecture + ".embedding_length"] = model.width;
  if (card.context > 0) facts[model.architecture + ".context_length"] = card.context;
  return json_response(
      {{"modelfile", ""},
       {"parameters", card.context > 0 ? fmt::format("num_ctx {}", card.context) : ""},
       {"template", ""},
       {"details", details_of(model)},
       {"model_info", facts},
       {"capabilities", capabilities},
       {"modified_at", timestamp(card.created)}});
}

}  // namespace diemux::api::ollama
