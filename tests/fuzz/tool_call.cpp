// A model's reply: a byte that picks the format, a tool's schema, a stop string, then the text.

#include <nlohmann/json.hpp>

#include "model/chat/reply_parser.h"
#include "model/text/utf8.h"
#include "tests/fuzz/target.h"
#include "tests/model/chat/parse_in_pieces.h"

namespace diemux::fuzz {
namespace {

bool is_utf8(std::string_view bytes) {
  return text::find_invalid_utf8(bytes) == std::string::npos;
}

chat::Reply parse(chat::ReplyParser parser, std::string_view text, std::size_t piece_bytes) {
  chat::Reply reply;
  while (!text.empty()) {
    const chat::Reply part = chat::feed_piece(parser, text, piece_bytes);
    if (const std::optional<chat::ToolCall> draft = parser.draft()) {
      require(is_utf8(draft->arguments) && !nlohmann::ordered_json::accept(draft->arguments),
              "a draft is UTF-8, and never a whole call");
    }
    require(is_utf8(part.content) && is_utf8(part.reasoning), "every part is UTF-8");
    reply.append(part);
  }
  reply.append(parser.finish());
  return reply;
}

// No reply is refused, so this tells whether there was a call.
bool run(std::string_view input) {
  if (input.empty()) return false;
  const auto choice = static_cast<unsigned char>(input[0]);
  input.remove_prefix(1);
  const chat::ReplyFormat format{.reasoning = static_cast<chat::Reasoning>(choice / 8 % 3),
                                 .call_syntax = static_cast<chat::CallSyntax>(choice % 8),
                                 .tools = {{"f", std::string(take_part(input))}}};
  const std::vector<std::string> stops{text::valid_utf8(take_part(input))};

  const chat::Reply whole = parse({format, stops}, input, input.size());
  require(parse({format, stops}, input, 1 + choice / 64) == whole, "streamed equals whole");
  for (const chat::ToolCall& call : whole.calls) {
    require(is_utf8(call.name) && nlohmann::ordered_json::accept(call.arguments) &&
                call.arguments.starts_with('{'),
            "a call has a name and a JSON object");
  }
  return !whole.calls.empty();
}

std::string seed(chat::CallSyntax syntax, chat::Reasoning reasoning, std::string_view text) {
  constexpr std::string_view kSchema = R"({"$defs":{"n":{"type":"integer"}},"properties":{
"a":{"type":"string"},"b":{"anyOf":[{"$ref":"#/$defs/n"},{"enum":[null]}]}},"additionalProperties":{}})";
  const auto choice = static_cast<char>(8 * static_cast<int>(reasoning) + static_cast<int>(syntax));
  return (choice + std::string(kSchema) + kSeparator + "END" + kSeparator).append(text);
}

std::vector<std::string> seeds() {
  return {
      seed(chat::CallSyntax::kQwenXml, chat::Reasoning::kOpen,
           "Hm.\n</think>\n\né EN<tool_call>\n<function=f>\n<parameter=a>\n007\n</parameter>\n"
           "<parameter=b>\nNone\n</parameter><parameter=c>[1]</parameter></function></tool_call>"),
      seed(
          chat::CallSyntax::kQwenJson, chat::Reasoning::kOptional,
          R"(<think>A<tool_call>{"name":"f","arguments":"{\"a\":\"</tool_call>\"}"}</tool_call> END)"),
      seed(chat::CallSyntax::kLlama3, chat::Reasoning::kNone,
           R"( {"type":"function","name":"f","parameters":{"a":[1.5,"\u00e9"]}} )"),
      seed(chat::CallSyntax::kGlm, chat::Reasoning::kNone,
           "<tool_call>f<arg_key>a</arg_key><arg_value>A value that is <b>long</b> enough for a "
           "draft.</arg_value></tool_call>"),
      seed(chat::CallSyntax::kGemma, chat::Reasoning::kNone,
           "\xFF<|tool_call>call:f{b:7,a:\xFF<|\"|>A value that is long enough for a "
           "draft.\xFF<|\"|>}\xFF<tool_call|>"),
      seed(chat::CallSyntax::kMistral, chat::Reasoning::kNone,
           "\xFF[TOOL_CALLS]f\xFF[ARGS]{\"a\":\"A value that is long enough for a draft.\"}"),
      seed(chat::CallSyntax::kHarmony, chat::Reasoning::kNone,
           "\xFF<|channel|>commentary to=functions.f\xFF<|message|>{\"a\":\"A value that is long "
           "enough for a draft.\"}")};
}

}  // namespace

const Target kToolCall{"tool-call", run, seeds};

}  // namespace diemux::fuzz
