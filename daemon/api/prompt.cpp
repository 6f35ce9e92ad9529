// The fields that make up a prompt, and those that constrain its reply.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "daemon/api/error.h"
#include "daemon/api/job.h"

namespace diemux::api {
namespace {

class GrammarConstraint : public engine::Constraint {
 public:
  GrammarConstraint(std::unique_ptr<grammar::Matcher> matcher, std::uint32_t vocabulary)
      : matcher_(std::move(matcher)), mask_((vocabulary + 31) / 32) {}

  std::span<const std::uint32_t> mask() override {
    matcher_->fill_mask(mask_);
    return mask_;
  }
  void accept(engine::Token token) override { matcher_->accept(token); }

 private:
  std::unique_ptr<grammar::Matcher> matcher_;
  std::vector<std::uint32_t> mask_;
};

void constrain(const grammar::Constraint& constraint, const ModelTraits& model, Job& job) {
  if (auto matcher = model.language.grammars.matcher(constraint, job.reply_format)) {
    job.request.constraint =
        std::make_unique<GrammarConstraint>(std::move(matcher), model.vocabulary);
  }
}

std::optional<std::string> read_schema(const Fields& body) {
  if (!body.has("response_format")) return std::nullopt;
  const Fields format = body.object("response_format");
  const std::string type = format.text("type").value_or("");
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema") {
    format.reject("type", "must be text, json_object or json_schema");
  }
  // llama.cpp's clients put the schema beside the type.
  if (format.has("schema")) return to_text(format.object("schema").raw());
  if (type == "json_object") return grammar::kAnyObject;
  const Fields wrapper = format.object("json_schema");
  if (!wrapper.has("schema")) wrapper.reject("schema", "is missing");
  return to_text(wrapper.object("schema").raw());
}

void read_tool_choice(const Fields& body, chat::ReplyFormat& format,
                      grammar::Constraint& constraint) {
  constraint.parallel_calls = body.flag("parallel_tool_calls").value_or(true);
  const Json& choice = body["tool_choice"];
  if (choice.is_null() || choice == "auto") return;
  if (choice == "none") return format.tools.clear();
  if (choice.is_object()) {
    constraint.only_tool = body.object("tool_choice").object("function").text("name").value_or("");
  }
  if (choice != "required" && constraint.only_tool.empty()) {
    body.reject(
        "tool_choice",
        R"(must be none, auto, required or {"type": "function", "function": {"name": ...}})");
  }
  if (format.tools.empty()) body.reject("tool_choice", "asks for a call, but there are no `tools`");
  constraint.require_call = true;
}

std::optional<std::string> read_effort(const Fields& body) {
  constexpr std::array kEfforts = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  std::optional<std::string> effort = body.text("reasoning_effort");
  if (!effort && body["reasoning"].is_object()) effort = body.object("reasoning").text("effort");
  if (effort && std::find(kEfforts.begin(), kEfforts.end(), *effort) == kEfforts.end()) {
    body.reject("reasoning_effort", fmt::format("must be one of {}", fmt::join(kEfforts, ", ")));
  }
  return effort;
}

// What chat_template_kwargs sets explicitly is never overridden.
Json read_variables(const Fields& body, const chat::ChatTemplate& chat) {
  Json variables = body.object("chat_template_kwargs").raw();
  if (const auto thinking = body.flag("enable_thinking")) {
    variables.emplace("enable_thinking", *thinking);
  }
  if (const auto effort = read_effort(body)) {
    if (chat.uses_variable("reasoning_effort")) variables.emplace("reasoning_effort", *effort);
    variables.emplace("enable_thinking", effort != "none" && effort != "minimal");
  }
  return variables;
}

}  // namespace

void read_conversation(const Fields& body, const ModelTraits& model, Job& job) {
  const service::Language& language = model.language;
  if (!language.chat) throw Error(400, language.why_no_chat, "model");
  chat::Prompt prompt =
      language.chat->prompt(body["messages"], body["tools"], read_variables(body, *language.chat));
  if (read_effort(body) == "none" && prompt.reply_format.reasoning == chat::Reasoning::kOpen &&
      !language.chat->uses_variable("enable_thinking")) {
    body.reject("reasoning_effort", "cannot be none: this model always reasons");
  }
  job.request.prompt = std::move(prompt.tokens);
  job.request.branch_points = std::move(prompt.snapshot_positions);
  job.reply_format = std::move(prompt.reply_format);

  grammar::Constraint constraint{.json_schema = read_schema(body)};
  read_tool_choice(body, job.reply_format, constraint);
  constrain(constraint, model, job);
}

void read_text_prompt(const Fields& body, const ModelTraits& model, Job& job) {
  const std::uint32_t vocabulary = model.vocabulary;
  const Json* prompt = &body["prompt"];
  // Clients that can send many prompts wrap even one in a list.
  if (prompt->is_array() && prompt->size() == 1 && !prompt->front().is_number()) {
    prompt = &prompt->front();
  }
  const auto is_token = [vocabulary](const Json& id) {
    return id.is_number_unsigned() && id.get<std::uint64_t>() < vocabulary;
  };
  if (prompt->is_string()) {
    job.request.prompt =
        model.language.tokenizer.encode_prompt(prompt->get_ref<const std::string&>());
  } else if (prompt->is_array() && std::all_of(prompt->begin(), prompt->end(), is_token)) {
    job.request.prompt = prompt->get<std::vector<engine::Token>>();
  } else {
    body.reject("prompt",
                fmt::format("must be one string, or one list of token ids below {}", vocabulary));
  }
  if (auto schema = read_schema(body)) constrain({.json_schema = std::move(schema)}, model, job);
}

}  // namespace diemux::api
