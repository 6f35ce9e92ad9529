#include "daemon/api/reading.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

namespace diemux::api {
namespace {

// Above this, a number with a point may not be the one that the client wrote.
constexpr std::int64_t kLargestExact = std::int64_t{1} << 53;

constexpr const char* kOtherSamplers = R"({
  "typical_p": 1, "tfs_z": 1, "top_a": 0, "top_n_sigma": -1, "mirostat": 0, "dynatemp_range": 0,
  "dry_multiplier": 0, "xtc_probability": 0, "repeat_last_n": null, "samplers": null,
  "grammar": "", "json_schema": null, "lora": [], "n_probs": 0
})";

std::optional<std::uint64_t> read_seed(const Fields& body) {
  const Json& seed = body["seed"];
  if (seed.is_null()) return std::nullopt;
  if (seed.is_number_unsigned()) return seed.get<std::uint64_t>();
  const std::int64_t number = seed.is_number_integer()
                                  ? seed.get<std::int64_t>()
                                  : body.integer("seed", -kLargestExact, kLargestExact).value();
  // Clients written for llama.cpp send -1 for a random seed.
  return number == -1 ? std::nullopt : std::optional<std::uint64_t>(number);
}

std::vector<engine::LogitBias> read_biases(const Fields& body) {
  const Fields biases = body.object("logit_bias");
  std::vector<engine::LogitBias> list;
  for (const auto& entry : biases.raw().items()) {
    const std::string& key = entry.key();
    engine::Token token = 0;
    const auto parsed = std::from_chars(key.data(), key.data() + key.size(), token);
    if (parsed.ec != std::errc() || parsed.ptr != key.data() + key.size()) {
      biases.reject(key, "is not a token id");
    }
    list.push_back({token, biases.number(key, -100, 100).value_or(0)});
  }
  return list;
}

}  // namespace

bool is_something(const Json& value) {
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  return !value.empty() && value != false && value != 0;
}

void reject_unless_neutral(const Fields& fields, const Json& neutral) {
  for (const auto& field : neutral.items()) {
    if (!fields.has(field.key()) || fields[field.key()] == field.value()) continue;
    fields.reject(field.key(), fmt::format("is not supported: leave it out, or set it to {}",
                                           json::to_text(field.value())));
  }
}

void reject_other_samplers(const Fields& fields,
                           std::initializer_list<std::string_view> tolerated) {
  Json neutral = json::parse_embedded(kOtherSamplers);
  for (const std::string_view name : tolerated) neutral.erase(std::string(name));
  reject_unless_neutral(fields, neutral);
}

Options read_sampling(const Fields& fields) {
  const char* repetition = fields.has("repeat_penalty") ? "repeat_penalty" : "repetition_penalty";
  Options options{.temperature = fields.number("temperature", 0, 2),
                  .top_p = fields.number("top_p", 0, 1),
                  .min_p = fields.number("min_p", 0, 1),
                  .seed = read_seed(fields),
                  .presence_penalty = fields.number("presence_penalty", -2, 2),
                  .frequency_penalty = fields.number("frequency_penalty", -2, 2),
                  .repetition_penalty = fields.number(repetition, 0.01, 10)};
  if (const auto top_k = fields.integer("top_k", -1, INT32_MAX)) {
    options.top_k = std::max<std::int64_t>(*top_k, 0);
  }
  if (fields.has("logit_bias")) options.biases = read_biases(fields);
  options.ignore_stop_tokens = fields.flag("ignore_eos").value_or(false);
  return options;
}

std::optional<std::vector<std::string>> read_stop_strings(const Fields& fields, const char* name) {
  if (!fields.has(name)) return std::nullopt;
  std::vector<std::string> list;
  // The library iterates over a lone string as over a list of one.
  for (const Json& stop : fields[name]) {
    if (!stop.is_string()) break;
    list.push_back(stop);
  }
  if (fields[name].is_object() || list.size() != fields[name].size()) {
    fields.reject(name, "must be a string or a list of strings");
  }
  return list;
}

std::optional<std::uint32_t> read_token_limit(const Fields& fields,
                                              std::initializer_list<const char*> names) {
  std::optional<std::uint32_t> limit;
  for (const char* name : names) {
    if (!fields.has(name)) continue;
    if (!fields[name].is_number() || fields[name].get<double>() != -1) {
      return fields.integer(name, 0, UINT32_MAX);
    }
    limit = UINT32_MAX;
  }
  return limit;
}

std::optional<chat::Effort> read_effort(const Fields& fields, const char* name) {
  const std::optional<std::string> effort = fields.text(name);
  if (!effort) return std::nullopt;
  const auto found = std::ranges::find(chat::kEffortNames, *effort);
  if (found == chat::kEffortNames.end()) {
    fields.reject(name, fmt::format("must be one of {}", fmt::join(chat::kEffortNames, ", ")));
  }
  return static_cast<chat::Effort>(found - chat::kEffortNames.begin());
}

std::string read_schema(const Fields& fields, const char* name) {
  if (!fields.has(name)) fields.reject(name, "is missing");
  return json::to_text(fields.object(name).raw());
}

std::optional<std::vector<engine::Token>> token_ids(const Json& ids) {
  const auto is_token = [](const Json& id) {
    const double number = id.is_number() ? id.get<double>() : NAN;
    return number >= 0 && number <= UINT32_MAX && number == std::floor(number);
  };
  if (!ids.is_array() || !std::all_of(ids.begin(), ids.end(), is_token)) return std::nullopt;
  return ids.get<std::vector<engine::Token>>();
}

// Templates need an object. A client cannot mend its history, where a call may have been cut short,
// so anything else becomes the one member of an object.
json::Shared read_arguments(const Fields& fields, const char* name) {
  const Json& given = fields[name];
  if (!is_something(given)) return nullptr;
  if (given.is_object()) return fields.share(given);
  Json arguments = given;
  // Some clients encode the string once more.
  for (int layer = 0; layer < 2 && arguments.is_string(); ++layer) {
    arguments = json::parse_embedded(arguments.get_ref<const std::string&>());
  }
  if (arguments.is_null()) return nullptr;
  return json::share(arguments.is_object() ? std::move(arguments)
                                           : Json{{"invalid_arguments", given}});
}

chat::ToolOffer read_flat_tool(const Fields& tool, const char* schema_name) {
  return {.name = tool.required_text("name"),
          .description = tool.text("description"),
          .parameters = tool.share(tool.object(schema_name).raw()),
          .strict = tool.flag("strict").value_or(false)};
}

std::string unreadable_result(std::string_view type) {
  return fmt::format("[content of the type {}, which cannot be shown to you]", excerpt(type));
}

void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

void continue_any_last_answer(chat::Conversation& conversation) {
  if (conversation.messages.empty()) return;
  const chat::Message& last = conversation.messages.back();
  if (last.role != chat::Role::kAssistant || !last.calls.empty()) return;
  conversation.continues_last = !last.content.empty();
  if (last.content.empty()) conversation.messages.pop_back();
}

}  // namespace diemux::api
