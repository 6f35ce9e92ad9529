#include "model/chat/reply_parser.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "model/text/utf8.h"
#include "tests/model/chat/print_reply.h"

namespace diemux::chat {
namespace {

using Strings = std::vector<std::string>;

constexpr const char* kSchema = R"({"type": "object", "$defs": {"n": {"type": "integer"}},
  "properties": {"text": {"type": "string"}, "count": {"$ref": "#/$defs/n"}, "any": {},
    "flag": {"type": "boolean"}, "list": {"type": "array"}, "unit": {"enum": ["1", "C"]},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "loop": {"$ref": "#/properties/loop"}}})";

ReplyFormat with_tools(CallSyntax syntax, Reasoning reasoning = Reasoning::kNone) {
  return {reasoning, syntax, {{"f", kSchema}}};
}

Reply parse_pieces(const Strings& pieces, const ReplyFormat& format, const Strings& stops) {
  ReplyParser parser(format, stops);
  Reply reply;
  for (const std::string& piece : pieces) {
    const Reply part = parser.feed(piece);
    EXPECT_EQ(text::find_invalid_utf8(part.content), std::string::npos);
    EXPECT_EQ(text::find_invalid_utf8(part.reasoning), std::string::npos);
    reply.append(part);
  }
  reply.append(parser.finish());
  return reply;
}

// Also checks that pieces of other sizes give the same reply.
Reply parse(const std::string& text, const ReplyFormat& format = {}, const Strings& stops = {}) {
  const Reply whole = parse_pieces({text}, format, stops);
  for (const std::size_t size : {1, 2, 7}) {
    Strings pieces;
    for (std::size_t at = 0; at < text.size(); at += size) pieces.push_back(text.substr(at, size));
    EXPECT_EQ(parse_pieces(pieces, format, stops), whole) << text;
  }
  return whole;
}

std::string xml_call(const std::vector<std::pair<std::string, std::string>>& parameters) {
  std::string text = "<tool_call>\n<function=f>\n";
  for (const auto& [key, value] : parameters) {
    text += "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
  }
  return text + "</function>\n</tool_call>";
}

TEST(ReplyParser, HoldsBackOnlyWhatMayBeginAStopString) {
  ReplyParser parser({}, {"END"});
  EXPECT_EQ(parser.feed("a E").content, "a ");
  EXPECT_TRUE(parser.feed("N").empty());
  EXPECT_FALSE(parser.stopped());
  EXPECT_TRUE(parser.feed("D b").empty());
  EXPECT_TRUE(parser.stopped());
  EXPECT_TRUE(parser.finish().empty());
  EXPECT_EQ(parse("a EN", {}, {"END"}).content, "a EN");
  EXPECT_EQ(parse(" aaab", {}, {"", "aab"}).content, " a");
  EXPECT_EQ(parse("abcd", {}, {"abcd", "c", "bc"}).content, "a");
}

TEST(ReplyParser, AssemblesCharactersFromBytes) {
  EXPECT_EQ(parse("😀").content, "😀");
  EXPECT_EQ(parse("a\xF0\x9F\x98").content, "a\uFFFD");
}

TEST(ReplyParser, SplitsOffReasoning) {
  const ReplyFormat optional{Reasoning::kOptional};
  const ReplyFormat open{Reasoning::kOpen};
  EXPECT_EQ(parse("\n<think>\nA\n\nB\n</think>\n\nC \n", optional), (Reply{"A\n\nB", "C \n"}));
  EXPECT_EQ(parse("A</think>B</think>", open), (Reply{"A", "B</think>"}));
  EXPECT_EQ(parse("<think>A</thi", open), (Reply{"A</thi", ""}));
  EXPECT_EQ(parse(" <thin", optional), (Reply{"", " <thin"}));
  EXPECT_EQ(parse("Use <think>.", optional), (Reply{"", "Use <think>."}));
  EXPECT_EQ(parse("<think>A</think>"), (Reply{"", "<think>A</think>"}));
  EXPECT_EQ(parse("A END</think>B END", open, {"END"}), (Reply{"A END", "B "}));
  EXPECT_EQ(parse("  A", {.drop_leading_space = true}).content, " A");
}

TEST(ReplyParser, StreamsWhatIsCertainAtOnce) {
  ReplyParser parser(with_tools(CallSyntax::kQwenXml, Reasoning::kOpen), {});
  EXPECT_EQ(parser.feed("A\n</th"), (Reply{"A", ""}));
  EXPECT_EQ(parser.feed("ink>B <tool_call> is a tag\n<tool"),
            (Reply{"", "B <tool_call> is a tag"}));
  EXPECT_EQ(parser.feed(xml_call({}).substr(5)), (Reply{"", "", {{"f", "{}"}}}));
  EXPECT_EQ(ReplyParser(with_tools(CallSyntax::kLlama3), {}).feed("{\"x").content, "{\"x");
}

TEST(ReplyParser, TypesXmlParametersByTheSchema) {
  const std::string cases[][3] = {
      {"text", "007", R"("007")"},
      {"text", "7", R"("7")"},
      {"text", "\"q\"", R"("\"q\"")"},
      {"text", "\n a\n", R"("\n a\n")"},
      {"text", "</parameter>, </function></tool_call>.",
       R"("</parameter>, </function></tool_call>.")"},
      {"count", "7", "7"},
      {"count", "many", R"("many")"},
      {"flag", "True", "true"},
      {"list", "[1, {\"a\": 2}]", R"([1,{"a":2}])"},
      {"unit", " 1 ", R"("1")"},
      {"maybe", "null", "null"},
      {"maybe", "None", R"("None")"},
      {"maybe", "7", R"("7")"},
      {"any", "7", "7"},
      {"loop", "7", "7"},
      {"undeclared", "7", R"("7")"},
  };
  for (const auto& [key, raw, json] : cases) {
    EXPECT_EQ(parse(xml_call({{key, raw}}), with_tools(CallSyntax::kQwenXml)),
              (Reply{"", "", {{"f", "{\"" + key + "\":" + json + "}"}}}));
  }
}

TEST(ReplyParser, TakesACallFromReasoningOnlyIfThatIsNeverClosed) {
  const ReplyFormat format = with_tools(CallSyntax::kQwenXml, Reasoning::kOpen);
  const std::string call = xml_call({{"count", "2"}, {"text", "007"}});
  const ToolCall parsed{"f", R"({"count":2,"text":"007"})"};
  EXPECT_EQ(parse("Hm.\n" + call + "\n", format), (Reply{"Hm.", "", {parsed}}));
  EXPECT_EQ(parse(call + "</think>" + call, format), (Reply{call, "", {parsed}}));
}

TEST(ReplyParser, ReadsJsonCalls) {
  const std::string first =
      R"(<tool_call>{"name": "f", "arguments": {"a": "</tool_call>"}}</tool_call>)";
  const std::string unclosed = R"(<tool_call> {"arguments": "{\"b\": 1}", "name": "g"})";
  EXPECT_EQ(parse("Sure.\n" + first + "\n" + unclosed, with_tools(CallSyntax::kQwenJson)),
            (Reply{"", "Sure.", {{"f", R"({"a":"</tool_call>"})"}, {"g", R"({"b":1})"}}}));
  EXPECT_EQ(parse(first, {.call_syntax = CallSyntax::kQwenJson}), (Reply{"", first}));
  EXPECT_EQ(parse("Stop." + first, with_tools(CallSyntax::kQwenJson), {"."}), (Reply{"", "Stop"}));
  EXPECT_EQ(parse(R"( {"type": "function", "name": "f", "parameters": {"a": 1}} )",
                  with_tools(CallSyntax::kLlama3)),
            (Reply{"", "", {{"f", R"({"a":1})"}}}));
}

TEST(ReplyParser, LosesNoTextOfAMalformedCall) {
  const std::string deep = std::string(9999, '[') + std::string(9999, ']');
  const std::pair<CallSyntax, std::string> cases[] = {
      {CallSyntax::kQwenXml, "A\n" + xml_call({{"text", "cut"}}).substr(0, 45)},
      {CallSyntax::kQwenXml, "<tool_call><function=f>stray</function></tool_call> B\n"},
      {CallSyntax::kQwenXml, xml_call({{"text", "a"}, {"text", "b"}})},
      {CallSyntax::kQwenJson, R"(<tool_call>{"name": "f", "arguments": {]}</tool_call>)"},
      {CallSyntax::kQwenJson, R"(<tool_call>{"name": "f", "text": "a"}</tool_call>)"},
      {CallSyntax::kQwenJson, R"(<tool_call>{"name": "f", "arguments": {"a": )" + deep + "}}"},
      {CallSyntax::kLlama3, R"({"name": "Alice"})"},
      {CallSyntax::kLlama3, R"({"name": "f", "parameters": {}} and more)"},
  };
  for (const auto& [syntax, text] : cases) {
    EXPECT_EQ(parse(text, with_tools(syntax)), (Reply{"", text}));
  }
  const std::string broken = "<tool_call>\n<function=f>\nstray</tool_call>";
  EXPECT_EQ(parse(broken + xml_call({}), with_tools(CallSyntax::kQwenXml)),
            (Reply{"", broken, {{"f", "{}"}}}));
}

TEST(ReplyParser, KeepsTheTagsThatAValueQuotes) {
  for (const std::string& value :
       {"Write:\n" + xml_call({{"a", "1"}, {"b", "2"}}) + "\nand wait.", xml_call({{"a", "1"}}),
        std::string("Say <tool_call><function=g><parameter=a>1</parameter></function></tool_call>"),
        std::string("<parameter name=\"a\">\n  1\n</parameter>\n<parameter>2</parameter>"),
        std::string("<function name=\"a\">\n  <parameter>\n  </parameter>\n</function>"),
        std::string("<tool_call> opens a call, and <parameter=KEY> a value"),
        std::string("It ends with </parameter>"), std::string("It ends with </function>")}) {
    EXPECT_EQ(parse(xml_call({{"text", value}}), with_tools(CallSyntax::kQwenXml)),
              (Reply{"", "", {{"f", nlohmann::json{{"text", value}}.dump()}}}));
  }
}

TEST(ReplyParser, ReadsACallWithoutItsOpeningTagOnlyIfItsToolWasOffered) {
  const ReplyFormat format = with_tools(CallSyntax::kQwenXml);
  const std::string rest = "\n<parameter=count>\n3\n</parameter>\n</function>";
  for (const char* end : {"\n</tool_call>", "</function></tool_call></tool_call>\n", ""}) {
    EXPECT_EQ(parse("So.\n<function=f>" + rest + end, format),
              (Reply{"", "So.", {{"f", R"({"count":3})"}}}));
  }
  for (const std::string& text :
       {"<function=g>" + rest + "</tool_call>", "<function=f>" + rest + " is how it looks"}) {
    EXPECT_EQ(parse(text, format), (Reply{"", text}));
  }
  const std::string answer = "It is:\n{\"name\": \"f\", \"arguments\": {}}\n";
  EXPECT_EQ(parse(answer, with_tools(CallSyntax::kQwenJson)), (Reply{"", answer}));
}

TEST(ReplyParser, MakesNoCallOfAReplyThatWasCutBeforeItsEnd) {
  const std::string call =
      xml_call({{"text", xml_call({{"text", "inner"}}) + "."}, {"count", "2"}});
  for (std::size_t size = 0; size < call.rfind("</function>") + 11; ++size) {
    EXPECT_EQ(parse(call.substr(0, size), with_tools(CallSyntax::kQwenXml)),
              (Reply{"", call.substr(0, size)}));
  }
}

TEST(ReplyParser, KeepsEveryDigitOfANumber) {
  for (const std::string digits :
       {"-123456789012345678901234567890", "0.12345678901234567890", "1e23"}) {
    const Reply meant{"", "", {{"f", "{\"count\":" + digits + "}"}}};
    EXPECT_EQ(parse(xml_call({{"count", digits}}), with_tools(CallSyntax::kQwenXml)), meant);
    EXPECT_EQ(parse(R"({"name": "f", "parameters": {"count": )" + digits + "}}",
                    with_tools(CallSyntax::kLlama3)),
              meant);
  }
}

TEST(ReplyParser, StopsAtAControlTokenThatAStopStringSpells) {
  const auto content = [](const std::string& stop, const ReplyFormat& format = {}) {
    ReplyParser parser(format, {stop});
    Reply reply = parser.feed("x + 1\n");
    reply.append(parser.feed_control("<|sep|>"));
    reply.append(parser.feed("other.py"));
    reply.append(parser.finish());
    return reply.content;
  };
  EXPECT_EQ(content("<|sep|>"), "x + 1\n");
  EXPECT_EQ(content("<|"), "x + 1\n");
  EXPECT_EQ(content("\n<|sep|>other"), "x + 1");
  EXPECT_EQ(content("\n<|sep|>", with_tools(CallSyntax::kQwenXml)), "x + 1");
  EXPECT_EQ(content("<|sep|>else"), "x + 1\nother.py");
  EXPECT_EQ(content("sep"), "x + 1\nother.py");
}

TEST(ReplyParser, GivesTheSameReplyHoweverRandomTextIsDivided) {
  const Strings fragments = {"<think>",
                             "</think>",
                             "<tool_call>",
                             "</tool_call>",
                             "<function=f>",
                             "</function>",
                             "<parameter=text>",
                             "</parameter>",
                             xml_call({}),
                             R"({"name": "f"})",
                             "{",
                             "<",
                             "\n",
                             " ",
                             "E",
                             "ND",
                             "é",
                             "\xF0\x9F"};
  std::mt19937 random(1);
  std::size_t calls = 0;
  for (int trial = 0; trial < 6000; ++trial) {
    std::string text;
    for (std::size_t count = random() % 10; count > 0; --count) {
      text += fragments[random() % fragments.size()];
    }
    const auto syntax = static_cast<CallSyntax>(random() % 4);
    const ReplyFormat format = with_tools(syntax, static_cast<Reasoning>(random() % 3));
    const Strings stops = trial % 2 == 0 ? Strings{} : Strings{"END", "\n<"};
    const Reply reply = parse(text, format, stops);
    calls += reply.calls.size();
    if (stops.empty() && format.reasoning == Reasoning::kNone && reply.calls.empty()) {
      EXPECT_EQ(reply.content, text::valid_utf8(text));
    }
  }
  EXPECT_GT(calls, 100);
}

}  // namespace
}  // namespace diemux::chat
