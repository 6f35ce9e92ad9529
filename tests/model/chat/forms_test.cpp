// The forms of GLM, Gemma 4, Mistral and gpt-oss.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "model/chat/markers.h"
#include "model/text/utf8.h"
#include "tests/model/chat/parse_in_pieces.h"
#include "tests/model/chat/print_reply.h"

namespace diemux::chat {
namespace {

using enum CallSyntax;
using Strings = std::vector<std::string>;

constexpr const char* kSchema =
    R"({"properties": {"text": {"type": "string"}, "count": {"type": "integer"}}})";

ReplyFormat format_of(CallSyntax syntax, Reasoning reasoning = Reasoning::kOptional) {
  return {.reasoning = reasoning,
          .call_syntax = syntax,
          .tools = {{"f", kSchema}},
          .thought = syntax == kGemma     ? kGemmaThought
                     : syntax == kMistral ? kMistralThought
                                          : ThoughtTags()};
}

// In the text, ^ makes a mark of the spelling after it. Also checks that pieces of other sizes give
// the same reply.
Reply parse(std::string text, const ReplyFormat& format, const Strings& stops = {}) {
  std::ranges::replace(text, '^', kMarkByte);
  const Reply whole = parse_in_pieces(text, format, text.size(), stops);
  for (const std::size_t size : {1, 2, 7}) {
    EXPECT_EQ(parse_in_pieces(text, format, size, stops), whole) << spelled_out(text);
  }
  return whole;
}

Reply call_of(const std::string& arguments, const std::string& name = "f") {
  return {"", "", {{name, arguments}}};
}

void expect_text(CallSyntax syntax, const Strings& texts) {
  for (const std::string& text : texts) {
    std::string spelled = text;
    std::erase(spelled, '^');
    EXPECT_EQ(parse(text, format_of(syntax)), (Reply{"", spelled}));
  }
}

// No start of the call is a call.
void expect_text_when_cut(CallSyntax syntax, const std::string& start, const std::string& rest) {
  for (std::size_t size = 0; size < rest.size(); ++size) {
    expect_text(syntax, {start + rest.substr(0, size)});
  }
}

TEST(GlmForm, ReadsBothLayoutsAndTypesValuesByTheSchema) {
  const ToolCall call{"f", R"({"text":" 7\n","count":7})"};
  EXPECT_EQ(parse("Hm.</think>So.<tool_call>f<arg_key>text</arg_key><arg_value> 7\n</arg_value>"
                  "<arg_key>count</arg_key><arg_value>7</arg_value></tool_call>"
                  "<tool_call>g</tool_call>",
                  format_of(kGlm, Reasoning::kOpen)),
            (Reply{"Hm.", "So.", {call, {"g", "{}"}}}));
  EXPECT_EQ(parse("\n<think>Hm.</think>\n<tool_call>f\n<arg_key>text</arg_key>\n<arg_value> 7\n"
                  "</arg_value>\n<arg_key>count</arg_key>\n<arg_value>7</arg_value>\n</tool_call>",
                  format_of(kGlm)),
            (Reply{"Hm.", "", {call}}));
}

TEST(GlmForm, KeepsTheTagsThatAValueQuotes) {
  for (const std::string value :
       {"Write <tool_call>g<arg_key>a</arg_key><arg_value>1</arg_value></tool_call> and wait",
        "<tool_call> opens a call", "It ends with </tool_call>", "</arg_value> ends a value",
        "Use <arg_value>1</arg_value>"}) {
    EXPECT_EQ(
        parse("<tool_call>f<arg_key>text</arg_key><arg_value>" + value + "</arg_value></tool_call>",
              format_of(kGlm)),
        call_of(nlohmann::json{{"text", value}}.dump()));
  }
}

TEST(GlmForm, LosesNoTextOfAMalformedCall) {
  const std::string start = "<tool_call>f<arg_key>text</arg_key><arg_value>";
  expect_text(kGlm,
              {"<tool_call> is a tag", R"(<tool_call>{"name":"f"}</tool_call>)",
               start + "a</arg_value><arg_key>text</arg_key><arg_value>b</arg_value></tool_call>",
               start + "a<arg_key>other</arg_key><arg_value>b</arg_value></tool_call>",
               start + "end = '</arg_value></tool_call>'</arg_value></tool_call>"});
  expect_text_when_cut(kGlm, start,
                       "a</arg_value><arg_key>count</arg_key><arg_value>1</arg_value></tool_call>");
}

TEST(GemmaForm, TurnsArgumentsIntoJson) {
  const std::pair<std::string, std::string> cases[] = {
      {"{}", "{}"},
      {R"({a:^<|"|>x:"y",\n{<|"|>^<|"|>})", R"({"a":"x:\"y\",\\n{<|\"|>"})"},
      {R"({a b:[1e23,true,None,{c:[]}],^<|"|>d:e^<|"|>:-0.10})",
       R"({"a b":[1e23,true,null,{"c":[]}],"d:e":-0.10})"},
      {R"({ "a": "x\"}", b : 1 })", R"({"a":"x\"}","b":1})"},
  };
  for (const auto& [written, meant] : cases) {
    EXPECT_EQ(parse("^<|tool_call>call:f" + written + "^<tool_call|>", format_of(kGemma)),
              call_of(meant));
  }
  for (const std::string broken : {"{a:word}", "{a:1 2}", "{a:1,}", "{a:{}},b:1}", "{a}", "{a:1",
                                   "a:1}", "{{a:1}", "{a:1}}", R"({a:^<|"|>x})"}) {
    expect_text(kGemma, {"^<|tool_call>call:f" + broken + "^<tool_call|>"});
  }
  expect_text(kGemma, {"call:f{a:1} is how it looks", "<|tool_call>call:f{}<tool_call|>"});
  expect_text_when_cut(kGemma, "^<|tool_call>", "call:f{a:{b:1},c:2}");
}

TEST(GemmaForm, SplitsOffItsThoughtChannel) {
  const std::string call = "^<|tool_call>call:f{}^<tool_call|>";
  EXPECT_EQ(parse("^<|channel>thought\nHm.\n^<channel|>So." + call, format_of(kGemma)),
            (Reply{"Hm.", "So.", {{"f", "{}"}}}));
  EXPECT_EQ(parse("thoughts^<channel|>So.", format_of(kGemma, Reasoning::kOpen)),
            (Reply{"thoughts", "So."}));
  EXPECT_EQ(
      parse("^<channel|>^<|channel>thought\n^<channel|>So.", format_of(kGemma, Reasoning::kNone)),
      (Reply{"", "So."}));
}

TEST(MistralForm, ReadsReasoningAndCalls) {
  EXPECT_EQ(parse(R"([THINK]Hm.[/THINK]So.^[TOOL_CALLS]f^[ARGS]{"text": "[TOOL_CALLS]"})"
                  "^[TOOL_CALLS]g^[CALL_ID]a1b2c3d4e^[ARGS]{}",
                  format_of(kMistral)),
            (Reply{"Hm.", "So.", {{"f", R"({"text":"[TOOL_CALLS]"})"}, {"g", "{}"}}}));
  expect_text(kMistral, {"[TOOL_CALLS]f[ARGS]{}", "^[TOOL_CALLS]g{}", "f is a tool",
                         R"(^[TOOL_CALLS]f^[ARGS]{"a": {}}, "b": 1})", "^[TOOL_CALLS]f^[ARGS][]"});
  expect_text_when_cut(kMistral, "^[TOOL_CALLS]f^[ARGS]", R"({"a": {}, "b": 1})");
}

TEST(HarmonyForm, SortsMessagesByTheirHeaders) {
  const ReplyFormat format = format_of(kHarmony);
  const std::string thought = "^<|channel|>analysis^<|message|>Hm.^<|end|>^<|start|>assistant";
  EXPECT_EQ(parse(thought + thought + "^<|channel|>final^<|message|>It is <|end|>.", format),
            (Reply{"Hm.\n\nHm.", "It is <|end|>."}));
  EXPECT_EQ(parse(thought + "^<|channel|>commentary^<|message|>Wait.^<|end|>^<|start|>assistant"
                            " to=functions.g^<|channel|>commentary^<|message|>{}",
                  format),
            (Reply{"Hm.", "Wait.", {{"g", "{}"}}}));
  for (const std::string header :
       {" to=functions.f^<|channel|>commentary json", "^<|channel|>analysis to=f code",
        "^<|channel|>commentary to=functions.f ^<|constrain|>json",
        "^<|channel|>commentary to=functions.f^<|channel|>commentary"}) {
    EXPECT_EQ(parse(header + R"(^<|message|>{"count": 1})", format), call_of(R"({"count":1})"));
  }
  for (const char* text :
       {"^<|channel|>final ^<|constrain|>json^<|message|>{}", "^<|channel|>final{}", "{}"}) {
    EXPECT_EQ(parse(text, format), (Reply{"", "{}"}));
  }
  expect_text(kHarmony,
              {"finally, no header", "^<|channel|>analysis to=python^<|message|>print(1)"});
  expect_text_when_cut(kHarmony, " to=functions.f^<|message|>", R"({"a": {}, "b": 1})");
}

TEST(HarmonyForm, StreamsAndStopsOnlyInContent) {
  const ReplyFormat format{.call_syntax = kHarmony};
  ReplyParser parser(format, {});
  EXPECT_TRUE(parser.feed_control("<|channel|>").empty());
  EXPECT_TRUE(parser.feed("analysis").empty());
  EXPECT_TRUE(parser.feed_control("<|message|>").empty());
  EXPECT_EQ(parser.feed("Hm"), (Reply{"Hm"}));
  const std::string text =
      "^<|channel|>analysis^<|message|>a b^<|end|>^<|channel|>final^<|message|>c b^<|end|>d";
  EXPECT_EQ(parse(text, format, {"b", "final"}), (Reply{"a b", "c "}));
  EXPECT_EQ(parse(text, format, {"<|end|>"}), (Reply{"a b", "c b"}));
}

TEST(Forms, GiveTheSameReplyHoweverRandomTextIsDivided) {
  const std::pair<CallSyntax, Strings> forms[] = {
      {kGlm,
       {"<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>",
        "<think>", "<tool_call>f</tool_call>", "</think>",
        "<tool_call>f<arg_key>text</arg_key><arg_value>", "</arg_value></tool_call>",
        "<arg_key>count</arg_key><arg_value>"}},
      {kGemma,
       {"^<|tool_call>", "^<tool_call|>", "^<|\"|>", "^<|channel>", "^<channel|>", "thought",
        "call:f{}", "^<|tool_call>call:f{}^<tool_call|>", "^<|tool_call>call:f{", "a:1",
        "}^<tool_call|>"}},
      {kMistral,
       {"^[TOOL_CALLS]", "^[ARGS]", "^[CALL_ID]", "[THINK]", "[/THINK]", "^[TOOL_CALLS]f^[ARGS]",
        "^[TOOL_CALLS]f^[ARGS]{}"}},
      {kHarmony,
       {"^<|start|>", "^<|channel|>", "^<|message|>", "^<|end|>", "^<|constrain|>", "assistant",
        "analysis", "final", "json", " to=functions.f", "^<|message|>{}",
        "^<|channel|>commentary to=functions.f^<|message|>{}^<|end|>"}},
  };
  std::mt19937 random(1);
  for (auto [syntax, fragments] : forms) {
    fragments.insert(fragments.end(), {"f", "{}", "{", "<", "\n", " ", "END", "é", "\xF0\x9F"});
    std::size_t calls = 0;
    for (int trial = 0; trial < 3000 && !HasFailure(); ++trial) {
      std::string text;
      for (std::size_t count = random() % 10; count > 0; --count) {
        text += fragments[random() % fragments.size()];
      }
      const Reply reply = parse(text, format_of(syntax, static_cast<Reasoning>(random() % 3)),
                                trial % 2 == 0 ? Strings{} : Strings{"END"});
      EXPECT_EQ(text::find_invalid_utf8(reply.reasoning + reply.content), std::string::npos);
      calls += reply.calls.size();
    }
    EXPECT_GT(calls, 100);
  }
}

}  // namespace
}  // namespace diemux::chat
