// A byte that picks the form of the reply, a schema, then bytes that steer a reply under its masks.

#include "model/grammar/grammar.h"

#include <nlohmann/json.hpp>

#include "model/chat/reply_parser.h"
#include "model/gguf/builder.h"
#include "model/synth/parts.h"
#include "model/work/budget.h"
#include "tests/fuzz/target.h"

namespace diemux::fuzz {
namespace {

// The first 256 tokens are the bytes.
constexpr std::uint32_t kVocabulary = 288;
constexpr std::size_t kMaxTokens = 200;

const text::Tokenizer& tokenizer() {
  static const text::Tokenizer kOwn([] {
    gguf::Builder builder;
    synth::add_tokenizer(builder.metadata, kVocabulary);
    return text::read_vocabulary(builder.open());
  }());
  return kOwn;
}

// Each byte picks itself, or else the next token that is allowed. Nothing unless the reply can end.
std::optional<std::string> steer(grammar::Matcher& matcher, std::string_view wishes) {
  std::vector<std::uint32_t> mask(kVocabulary / 32);
  const auto allows = [&mask](text::Token token) {
    return (mask[token / 32] >> token % 32 & 1) != 0;
  };
  std::string reply;
  matcher.fill_mask(mask);
  for (const unsigned char wish : wishes.substr(0, kMaxTokens)) {
    text::Token token = wish;
    while (token < kVocabulary && (!allows(token) || tokenizer().is_stop(token))) ++token;
    if (token == kVocabulary) break;
    // It throws, and so ends the run, if it disagrees with the mask.
    matcher.accept(token);
    reply += tokenizer().bytes(token);
    matcher.fill_mask(mask);
  }
  return allows(*tokenizer().eos()) ? std::optional(reply) : std::nullopt;
}

bool run(std::string_view input) {
  static const grammar::Compiler kCompiler(tokenizer());
  if (input.empty()) return false;
  const auto syntax = static_cast<chat::CallSyntax>(input[0] & 3);
  input.remove_prefix(1);
  const std::string schema(take_part(input));
  chat::ReplyFormat format{.call_syntax = syntax};
  grammar::Constraint constraint{.json_schema = schema};
  if (syntax != chat::CallSyntax::kNone) {
    format.tools = {{"f", schema, /*strict=*/schema.size() % 2 == 0}};
    constraint = {.only_tool = "f"};
  }
  try {
    const work::Budget budget(/*cpu_seconds=*/5);
    const auto matcher = kCompiler.matcher(constraint, format);
    const std::optional<std::string> reply = steer(*matcher, input);
    if (!reply) return false;
    format.enforcement = matcher->enforcement();
    chat::ReplyParser parser(format, {});
    chat::Reply parsed = parser.feed(*reply);
    parsed.append(parser.finish());
    if (syntax == chat::CallSyntax::kNone) {
      require(nlohmann::json::accept(*reply) && parsed.content == *reply, "an answer is JSON");
    }
    require(syntax != chat::CallSyntax::kQwenJson || parsed.calls.size() == 1, "a call is read");
    return true;
  } catch (const text::InputError&) {
    return false;
  } catch (const work::Overrun&) {
    return false;
  }
}

std::vector<std::string> seeds() {
  const std::string schema = R"({"type":"object","$defs":{"n":{"type":"integer","minimum":-5,
"multipleOf":2}},"properties":{"a":{"pattern":"^(\\w+\\s?|[^a-c\\u00e9]){1,9}\\.$","maxLength":9},
"b":{"oneOf":[{"$ref":"#/$defs/n"},{"enum":["x",1.5e3,[{"c":null}]]}]},"c":{"format":"date"},
"d":{"$id":"d","pattern":"^(?!-)(?=.*a).+","items":{"$ref":"#e"},"$defs":{"e":{"$anchor":"e"}}}},
"patternProperties":{"^x":{"prefixItems":[{"exclusiveMaximum":0.5}],"unevaluatedItems":false}},
"propertyNames":{"maxLength":3},"required":["a"],"minProperties":2,"allOf":[{"anyOf":[{}]}]})";
  const auto seed = [&schema](char syntax, const std::string& reply) {
    return syntax + schema + kSeparator + reply;
  };
  return {
      seed('0', R"({"b": 1502, "a": "a b."})"),
      seed('1',
           "<tool_call>\n<function=f>\n<parameter=a>\nab.\n</parameter>\n<parameter=b>\n4"
           "\n</parameter>\n</function>\n</tool_call>"),
      seed(
          '2',
          R"(<tool_call>{"name": "f", "arguments": {"b": -4, "a": "\u00e8.", "x": [1e-2]}}</tool_call>)"),
      seed('3', R"({"name": "f", "parameters": {"a": 1, "y": {}}})")};
}

}  // namespace

const Target kGrammar{"grammar", run, seeds};

}  // namespace diemux::fuzz
