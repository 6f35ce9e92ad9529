// Well-formed calls with one tag dropped, doubled or moved. DIEMUX_PROPERTY_CASES sets how many
// replies are tried, each with every such slip.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <random>

#include "model/chat/reply_parser.h"
#include "tests/model/chat/print_reply.h"

namespace diemux::chat {
namespace {

using Json = nlohmann::ordered_json;
using Strings = std::vector<std::string>;

struct Piece {
  std::string text;
  bool is_tag = false;
};
using Pieces = std::vector<Piece>;

// Where the line breaks go when a tag moves.
enum class Layout { kWithTags, kBetween, kNone };

constexpr const char* kSchema = R"({"properties": {"a": {"type": "string"}, "b": {"type": "string"},
                                                   "c": {"type": "string"}}})";

struct Sample {
  Pieces pieces;
  std::vector<ToolCall> calls;
};

Sample make_sample(CallSyntax syntax, Layout layout, std::mt19937& random) {
  static const Strings kValues = {"hi", "one\ntwo", "<b>x</b> < y", "{\"k\": \"}\"}", " a\n", "é"};
  Sample sample;
  const auto add = [&](const std::string& text, bool is_tag) {
    sample.pieces.push_back({text + (layout == Layout::kWithTags ? "\n" : ""), is_tag});
    if (layout == Layout::kBetween) sample.pieces.push_back({"\n"});
  };
  for (std::size_t calls = 1 + random() % 3; calls > 0; --calls) {
    const std::string name = random() % 2 == 0 ? "save" : "erase";
    Json arguments = Json::object();
    for (const char* key : {"a", "b", "c"}) {
      const std::string& value = kValues[random() % kValues.size()];
      if (random() % 2 == 0 && (layout != Layout::kNone || !value.ends_with('\n')))
        arguments[key] = value;
    }
    sample.calls.push_back({name, arguments.dump()});
    if (syntax == CallSyntax::kLlama3) {
      // It has one call a turn, and its braces are all that it has for tags.
      add("{", true);
      add(R"("name": ")" + name + R"(", "parameters": )", false);
      add("{", true);
      for (const auto& entry : arguments.items()) {
        add((entry.key() == arguments.begin().key() ? "\"" : ", \"") + entry.key() +
                "\": " + entry.value().dump(),
            false);
      }
      add("}", true);
      add("}", true);
      break;
    }
    add("<tool_call>", true);
    if (syntax == CallSyntax::kQwenJson) {
      add(Json{{"name", name}, {"arguments", arguments}}.dump(), false);
    } else {
      add("<function=" + name + ">", true);
      for (const auto& entry : arguments.items()) {
        add("<parameter=" + entry.key() + ">", true);
        add(entry.value(), false);
        add("</parameter>", true);
      }
      add("</function>", true);
    }
    add("</tool_call>", true);
  }
  return sample;
}

std::string joined(const Pieces& pieces) {
  std::string text;
  for (const Piece& piece : pieces) text += piece.text;
  return text;
}

Reply parse(const std::string& text, CallSyntax syntax, std::size_t piece_bytes) {
  ReplyParser parser({.call_syntax = syntax, .tools = {{"save", kSchema}, {"erase", kSchema}}}, {});
  Reply reply;
  for (std::size_t at = 0; at < text.size(); at += piece_bytes) {
    reply.append(parser.feed(std::string_view(text).substr(at, piece_bytes)));
  }
  reply.append(parser.finish());
  return reply;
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
    const bool is_loose = layout == Layout::kBetween;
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
    const bool is_brace = GetParam() == CallSyntax::kLlama3;
    const bool is_named = tag.text.find('=') != std::string::npos;
    EXPECT_TRUE(check(sample, dropped, layout) || is_named || is_brace) << joined(dropped);
    EXPECT_TRUE(check(sample, with_tag(sample.pieces, index), layout) || is_brace)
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
    ASSERT_EQ(parse(joined(sample.pieces), GetParam(), 3), (Reply{"", "", sample.calls}));
    for (std::size_t index = 0; index < sample.pieces.size() && !HasFailure(); ++index) {
      if (sample.pieces[index].is_tag) try_slips_of(sample, index, layout);
    }
  }
  std::cout << replies << " replies, of which " << whole_replies << " kept every call\n";
}

INSTANTIATE_TEST_SUITE_P(Forms, Slips,
                         testing::Values(CallSyntax::kQwenXml, CallSyntax::kQwenJson,
                                         CallSyntax::kLlama3));

}  // namespace
}  // namespace diemux::chat
