// What the masks allow is tested end to end, against jsonschema.

#include <gtest/gtest.h>

#include <random>

#include "model/chat/marks.h"
#include "model/grammar/grammar.h"

namespace diemux::grammar {
namespace {

using text::Token;

constexpr Token kStop = 0;
constexpr const char* kSchema = R"({"type": "object", "required": ["name", "sizes"], "properties": {
    "name": {"type": "string", "maxLength": 12}, "sizes": {"type": "array", "items": {"type": "integer"}},
    "note": {"type": "string"}}})";

// Some tokens cross from one part of a reply into the next, so they can fail halfway.
text::Vocabulary small_vocabulary() {
  text::Vocabulary vocabulary{.model = "gpt2", .split = "gpt-2", .eos = kStop};
  vocabulary.tokens = {"<stop>", "Ġ",        "Ċ",           "\":",          "\",",
                       "\"}",    "],",       "1]",          "{\"",          "name",
                       "ĊĊ",     "</think>", "<tool_call>", "</tool_call>", "</parameter>Ċ"};
  for (char c = '!'; c <= '~'; ++c) vocabulary.tokens.emplace_back(1, c);
  vocabulary.tokens.insert(vocabulary.tokens.end(), {"<|return|>", "<|call|>"});
  vocabulary.types.assign(vocabulary.tokens.size(), text::TokenType::kNormal);
  vocabulary.types[kStop] = text::TokenType::kControl;
  for (const std::string_view mark : chat::kMarks) {
    vocabulary.tokens.emplace_back(chat::spelling_of(mark));
    vocabulary.types.push_back(text::TokenType::kControl);
  }
  return vocabulary;
}

class RollBack : public testing::Test {
 protected:
  using Mask = std::vector<std::uint32_t>;

  Mask mask_of(Matcher& matcher) const {
    Mask mask((tokenizer.size() + 31) / 32);
    matcher.fill_mask(mask);
    return mask;
  }

  std::vector<Token> tokens_in(const Mask& mask, bool allowed) const {
    std::vector<Token> tokens;
    for (Token token = 0; token < tokenizer.size(); ++token) {
      if (((mask[token / 32] >> token % 32 & 1) != 0) == allowed) tokens.push_back(token);
    }
    return tokens;
  }

  Token pick(const std::vector<Token>& tokens) { return tokens.at(random() % tokens.size()); }

  // Accepts up to `most` tokens, with a refused one before each, and says how many.
  std::uint32_t stray(Matcher& matcher, std::uint32_t most) {
    for (std::uint32_t count = 1; count <= most; ++count) {
      const Mask mask = mask_of(matcher);
      if (const std::vector<Token> refused = tokens_in(mask, false); !refused.empty()) {
        EXPECT_THROW(matcher.accept(pick(refused)), std::runtime_error);
      }
      const Token token = pick(tokens_in(mask, true));
      matcher.accept(token);
      if (!tokenizer.is_stop(token)) continue;
      ++undone_stops;
      return count;
    }
    return most;
  }

  // One matcher goes straight through a random reply. The other strays before each token.
  void compare(const Constraint& constraint, const chat::ReplyFormat& format) {
    const auto straight = compiler.matcher(constraint, format);
    const auto straying = compiler.matcher(constraint, format);
    Token token = kStop + 1;
    for (int position = 0; position < 200 && !tokenizer.is_stop(token); ++position) {
      const std::uint32_t strayed = stray(*straying, position % 50 == 0 ? 128 : random() % 8);
      longest = std::max(longest, strayed);
      straying->roll_back(strayed);
      const Mask mask = mask_of(*straight);
      ASSERT_EQ(mask_of(*straying), mask) << "at position " << position;
      token = pick(tokens_in(mask, true));
      straight->accept(token);
      straying->accept(token);
    }
  }

  const text::Tokenizer tokenizer{small_vocabulary()};
  const Compiler compiler{tokenizer};
  std::mt19937 random;
  std::uint32_t longest = 0;
  std::uint32_t undone_stops = 0;
};

TEST_F(RollBack, GivesTheMasksOfAMatcherThatNeverStrayed) {
  using enum chat::CallSyntax;
  const std::vector<chat::Tool> tools{{"measure", kSchema, true}};
  for (std::uint32_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    random.seed(seed);
    compare({.json_schema = kAnyObject}, {});
    compare({.json_schema = kSchema}, {});
    compare({.json_schema = kSchema}, {.reasoning = chat::Reasoning::kOpen});
    for (const chat::CallSyntax syntax :
         {kQwenXml, kQwenJson, kLlama3, kGlm, kGemma, kMistral, kHarmony}) {
      compare({.require_call = true}, {.call_syntax = syntax, .tools = tools});
    }
  }
  EXPECT_EQ(longest, 128);
  EXPECT_GT(undone_stops, 0);
}

TEST_F(RollBack, GoesBackToTheStartAndNoFurther) {
  const auto matcher = compiler.matcher({.json_schema = kSchema}, {});
  const Mask first = mask_of(*matcher);
  ASSERT_EQ(stray(*matcher, 3), 3);
  const Mask later = mask_of(*matcher);
  ASSERT_NE(later, first);
  EXPECT_THROW(matcher->roll_back(4), std::runtime_error);
  EXPECT_THROW(matcher->roll_back(UINT32_MAX), std::runtime_error);
  EXPECT_EQ(mask_of(*matcher), later);
  matcher->roll_back(1);
  matcher->roll_back(2);
  EXPECT_EQ(mask_of(*matcher), first);
}

}  // namespace
}  // namespace diemux::grammar
