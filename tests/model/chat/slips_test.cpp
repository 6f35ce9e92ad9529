// Well-formed calls with one tag dropped, doubled or moved. DIEMUX_PROPERTY_CASES sets how many
// replies are tried, each with every such slip.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <random>

#include "model/chat/markers.h"
#include "tests/model/chat/parse_in_pieces.h"
#include "tests/model/chat/print_reply.h"

namespace diemux::chat {
namespace {

using Json = nlohmann::ordered_json;
using Strings = std::vector<std::string>;

// Which slips must leave the calls as they are.
enum class Care {
  kNoTag,
  kRepaired,  // The tag may be dropped or doubled.
  kNeeded,    // It may be doubled.
  kExact,
};

struct Piece {
  std::string text;
  Care care = Care::kNoTag;
};
using Pieces = std::vector<Piece>;

// Where the line breaks go when a tag moves.
enum class Layout { kWithTags, kBetween, kNone };

constexpr const char* kSchema = R"({"properties": {"a": {"type": "string"}, "b": {"type": "string"},
                                                   "c": {"type": "string"}}})";

struct Sample {
  Pieces pieces;
  std::vector<ToolCall> calls;
  std::string reasoning;
};

// Writes calls as a model does.
class Author {
 public:
  explicit Author(Layout layout) : layout_(layout) {}

  void write(CallSyntax syntax, const std::string& name, const Json& arguments, bool is_last) {
    sample.calls.push_back({name, arguments.dump()});
    switch (syntax) {
      case CallSyntax::kLlama3:
        return llama(name, arguments);
      case CallSyntax::kGlm:
        return glm(name, arguments, is_last);
      case CallSyntax::kGemma:
        return gemma(name, arguments);
      case CallSyntax::kMistral:
        return add({tag(kMistralCall), {name}, tag(kMistralArguments), {arguments.dump()}});
      case CallSyntax::kHarmony:
        return harmony(name, arguments);
      default:
        return qwen(syntax, name, arguments);
    }
  }

  Sample sample;

 private:
  static Piece tag(std::string_view text, Care care = Care::kRepaired) {
    return {std::string(text), care};
  }

  void add(const Pieces& pieces) {
    sample.pieces.insert(sample.pieces.end(), pieces.begin(), pieces.end());
  }

  void line(Piece piece) {
    if (layout_ == Layout::kWithTags) piece.text += '\n';
    add({piece});
    if (layout_ == Layout::kBetween) add({{"\n"}});
  }

  // Its braces are all that it has for tags.
  void llama(const std::string& name, const Json& arguments) {
    line(tag("{", Care::kExact));
    line({R"("name": ")" + name + R"(", "parameters": )"});
    line(tag("{", Care::kExact));
    for (const auto& entry : arguments.items()) {
      line({(entry.key() == arguments.begin().key() ? "\"" : ", \"") + entry.key() +
            "\": " + entry.value().dump()});
    }
    line(tag("}", Care::kExact));
    line(tag("}", Care::kExact));
  }

  void qwen(CallSyntax syntax, const std::string& name, const Json& arguments) {
    line(tag(kCallOpen));
    if (syntax == CallSyntax::kQwenJson) {
      line({Json{{"name", name}, {"arguments", arguments}}.dump()});
    } else {
      line(tag("<function=" + name + ">", Care::kNeeded));
      for (const auto& entry : arguments.items()) {
        line(tag("<parameter=" + entry.key() + ">", Care::kNeeded));
        line({entry.value()});
        line(tag(kParameterClose));
      }
      line(tag(kFunctionClose));
    }
    line(tag(kCallClose));
  }

  // Without its last tag, the reply looks cut short.
  void glm(const std::string& name, const Json& arguments, bool is_last) {
    add({tag(kCallOpen)});
    line({name});
    for (const auto& entry : arguments.items()) {
      add({tag(kKeyOpen, Care::kNeeded), {entry.key()}});
      line(tag(kKeyClose));
      add({tag(kValueOpen), {entry.value()}});
      line(tag(kValueClose));
    }
    line(tag(kCallClose, is_last ? Care::kNeeded : Care::kRepaired));
  }

  void gemma(const std::string& name, const Json& arguments) {
    const Piece quote = tag(kGemmaQuote, Care::kExact);
    add({tag(kGemmaCallOpen), {"call:"}, {name}, {"{"}});
    for (const auto& entry : arguments.items()) {
      if (entry.key() != arguments.begin().key()) add({{","}});
      add({{entry.key() + ":"}, quote, {entry.value()}, quote});
    }
    add({{"}"}, tag(kGemmaCallClose)});
  }

  // The layout chooses the order of the header.
  void harmony(const std::string& name, const Json& arguments) {
    sample.reasoning = "Hm.";
    add({tag(kHarmonyChannel),
         {"analysis"},
         tag(kHarmonyMessage),
         {"Hm."},
         tag(kHarmonyEnd),
         tag(kHarmonyStart),
         {"assistant"}});
    const Piece recipient{" to=functions." + name};
    if (layout_ == Layout::kWithTags) {
      add({recipient, tag(kHarmonyChannel), {"commentary"}, {" json"}});
    } else {
      add({tag(kHarmonyChannel),
           {"commentary"},
           recipient,
           {layout_ == Layout::kNone ? "" : " "},
           tag(kHarmonyConstrain),
           {"json"}});
    }
    add({tag(kHarmonyMessage), {arguments.dump()}});
  }

  Layout layout_;
};

Sample make_sample(CallSyntax syntax, Layout layout, std::mt19937& random) {
  static const Strings kValues = {"hi", "one\ntwo", "<b>x</b> < y", "{\"k\": \"}\"}", " a\n", "é"};
  const bool has_one_call = syntax == CallSyntax::kLlama3 || syntax == CallSyntax::kHarmony;
  Author author(layout);
  for (std::size_t calls = 1 + random() % 3; calls > 0; calls = has_one_call ? 0 : calls - 1) {
    const std::string name = random() % 2 == 0 ? "save" : "erase";
    Json arguments = Json::object();
    for (const char* key : {"a", "b", "c"}) {
      const std::string& value = kValues[random() % kValues.size()];
      if (random() % 2 == 0 && (layout != Layout::kNone || !value.ends_with('\n')))
        arguments[key] = value;
    }
    author.write(syntax, name, arguments, calls == 1);
  }
  return author.sample;
}

std::string joined(const Pieces& pieces) {
  std::string text;
  for (const Piece& piece : pieces) text += piece.text;
  return text;
}

Reply parse(const std::string& text, CallSyntax syntax, std::size_t piece_bytes) {
  return parse_in_pieces(
      text, {.call_syntax = syntax, .tools = {{"save", kSchema}, {"erase", kSchema}}}, piece_bytes);
}

// A slip leaves its line break behind, which a value then has too many or too few of.
std::vector<ToolCall> without_line_breaks(std::vector<ToolCall> calls) {
  for (ToolCall& call : calls) {
    for (std::size_t at = 0; (at = call.arguments.find("\\n")) != std::string::npos;) {
      call.arguments.erase(at, 2);
    }
  }
  return calls;
}

class Slips : public testing::TestWithParam<CallSyntax> {
 protected:
  // Every call is one that was meant, whole, and what is not a call is there as text. Returns
  // whether all were found.
  bool check(const Sample& sample, const Pieces& slipped, Layout layout) {
    const std::string text = joined(slipped);
    const Reply reply = parse(text, GetParam(), text.size());
    EXPECT_EQ(parse(text, GetParam(), 1 + text.size() % 5), reply) << text;
    const bool is_loose =
        layout == Layout::kBetween || (GetParam() == CallSyntax::kGlm && layout != Layout::kNone);
    const auto meant = is_loose ? without_line_breaks(sample.calls) : sample.calls;
    auto next = meant.begin();
    for (const ToolCall& call : is_loose ? without_line_breaks(reply.calls) : reply.calls) {
      next = std::find(next, meant.end(), call);
      if (next == meant.end()) {
        ADD_FAILURE() << call.name << call.arguments << " was not meant by\n" << text;
        return false;
      }
      ++next;
    }
    EXPECT_TRUE(reply.calls.size() == meant.size() || !reply.content.empty()) << text;
    ++replies;
    whole_replies += reply.calls.size() == meant.size() ? 1 : 0;
    return reply.calls.size() == meant.size();
  }

  void try_slips_of(const Sample& sample, std::size_t index, Layout layout) {
    const Piece& tag = sample.pieces[index];
    const auto with_tag = [&tag](Pieces pieces, std::size_t place) {
      pieces.insert(pieces.begin() + static_cast<std::ptrdiff_t>(place), tag);
      return pieces;
    };
    Pieces dropped = sample.pieces;
    dropped.erase(dropped.begin() + static_cast<std::ptrdiff_t>(index));
    EXPECT_TRUE(check(sample, dropped, layout) || tag.care != Care::kRepaired) << joined(dropped);
    EXPECT_TRUE(check(sample, with_tag(sample.pieces, index), layout) || tag.care == Care::kExact)
        << joined(with_tag(sample.pieces, index));
    for (std::size_t place = 0; place <= dropped.size(); ++place) {
      check(sample, with_tag(dropped, place), layout);
    }
  }

  std::size_t replies = 0;
  std::size_t whole_replies = 0;
};

TEST_P(Slips, GiveTheCallsThatWereMeantOrElseText) {
  const char* wanted = std::getenv("DIEMUX_PROPERTY_CASES");
  const std::uint64_t cases = wanted != nullptr ? std::stoul(wanted) : 24;
  for (std::uint32_t seed = 0; seed < cases && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    const auto layout = static_cast<Layout>(seed % 3);
    const Sample sample = make_sample(GetParam(), layout, random);
    ASSERT_EQ(parse(joined(sample.pieces), GetParam(), 3),
              (Reply{sample.reasoning, "", sample.calls}));
    for (std::size_t index = 0; index < sample.pieces.size() && !HasFailure(); ++index) {
      if (sample.pieces[index].care != Care::kNoTag) try_slips_of(sample, index, layout);
    }
  }
  std::cout << replies << " replies, of which " << whole_replies << " kept every call\n";
}

// Returns how many bytes of arguments were known before their call was complete.
std::size_t check_drafts(std::string_view text, const ReplyFormat& format,
                         std::size_t piece_bytes) {
  ReplyParser parser(format, {});
  std::vector<ToolCall> drafts;
  std::size_t early = 0;
  const auto take = [&](const Reply& part) {
    if (part.calls.empty() || drafts.empty()) return;
    for (const ToolCall& draft : drafts) {
      EXPECT_EQ(draft.name, part.calls[0].name);
      EXPECT_EQ(draft.arguments, part.calls[0].arguments.substr(0, draft.arguments.size()));
      EXPECT_FALSE(Json::accept(draft.arguments));
    }
    early += drafts.back().arguments.size();
    drafts.clear();
  };
  while (!text.empty()) {
    take(feed_piece(parser, text, piece_bytes));
    if (std::optional<ToolCall> draft = parser.draft()) drafts.push_back(*draft);
  }
  take(parser.finish());
  EXPECT_TRUE(drafts.empty());
  return early;
}

TEST_P(Slips, DraftsBeginTheCallThatFollows) {
  static const Strings kWords = {"int x = 7;", "\n", "\n\n  ", "<b>", " < ", "</p>", "\"",  "\\",
                                 "é",          "😀", "{",      "}",   "\t",  "1",    "true"};
  std::size_t early = 0;
  std::size_t written = 0;
  for (std::uint32_t seed = 0; seed < 90 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    Json arguments = Json::object();
    for (const char* key : {"a", "b", "c"}) {
      std::string value;
      for (auto words = random() % 150; words > 0; --words)
        value += kWords[random() % kWords.size()];
      arguments[key] = value + '.';
    }
    Author author(static_cast<Layout>(seed % 3));
    author.write(GetParam(), "save", arguments, true);
    ReplyFormat format{.call_syntax = GetParam(), .tools = {{"save", kSchema}}};
    if (seed % 2 == 0) {
      format.enforcement = {true, [](auto&&...) { return std::optional<std::size_t>(); }};
    }
    SCOPED_TRACE(joined(author.sample.pieces));
    early += check_drafts(joined(author.sample.pieces), format, 1 + seed % 7);
    written += arguments.dump().size();
  }
  if (GetParam() == CallSyntax::kLlama3) {
    EXPECT_EQ(early, 0);
  } else {
    EXPECT_GT(early, written * 3 / 4);
  }
}

INSTANTIATE_TEST_SUITE_P(Forms, Slips,
                         testing::Values(CallSyntax::kQwenXml, CallSyntax::kQwenJson,
                                         CallSyntax::kLlama3, CallSyntax::kGlm, CallSyntax::kGemma,
                                         CallSyntax::kMistral, CallSyntax::kHarmony));

}  // namespace
}  // namespace diemux::chat
