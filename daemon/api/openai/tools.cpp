#include "daemon/api/openai/tools.h"

#include <nlohmann/json.hpp>
#include <set>

#include "daemon/api/reading.h"

namespace diemux::api::openai {
namespace {

constexpr const char* kOneText =
    R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})";

}  // namespace

chat::ToolOffer read_custom_tool(const Fields& tool) {
  std::string description = tool.text("description").value_or("");
  const Fields format = tool.object("format");
  const Fields grammar = format.has("grammar") ? format.object("grammar") : format;
  if (const auto definition = grammar.text("definition")) {
    append_paragraph(description, "The input must match this grammar:\n" + *definition);
  }
  return {.name = tool.required_text("name"),
          .description = std::move(description),
          .parameters = json::share(json::parse_embedded(kOneText))};
}

json::Shared custom_arguments(const Fields& call) {
  return json::share(Json{{"input", call.required_text("input")}});
}

std::string custom_input(const std::string& arguments) {
  const Json object = json::parse_embedded(arguments);
  const auto input = object.find("input");
  return input != object.end() && input->is_string() ? input->get<std::string>() : arguments;
}

void read_tool_choice(const Fields& body, const std::function<std::string(const Fields&)>& name_of,
                      std::vector<chat::ToolOffer>& tools, Options& options) {
  grammar::Constraint& constraint = options.constraint;
  constraint.parallel_calls = body.flag("parallel_tool_calls").value_or(true);
  const Json& word = body["tool_choice"];
  options.forbid_calls = word == "none";
  if (word.is_null() || word == "auto" || options.forbid_calls) return;
  constraint.require_call = true;
  if (word == "required") return;
  if (word.is_object()) {
    const Fields choice = body.object("tool_choice");
    if (choice["type"] == "allowed_tools") {
      const Fields list = choice.has("allowed_tools") ? choice.object("allowed_tools") : choice;
      std::set<std::string> allowed;
      for (const Fields& tool : list.objects("tools")) allowed.insert(name_of(tool));
      std::erase_if(tools,
                    [&](const chat::ToolOffer& tool) { return !allowed.contains(tool.name); });
      constraint.require_call = list["mode"] == "required";
      return;
    }
    constraint.only_tool = name_of(choice);
  }
  if (constraint.only_tool.empty()) {
    body.reject("tool_choice", "must be none, auto, required, or an object that names a tool");
  }
}

}  // namespace diemux::api::openai
