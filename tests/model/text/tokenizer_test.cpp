// The ids themselves are compared with the reference tokenizers in the end-to-end tests.

#include "model/text/tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/text/utf8.h"

namespace diemux::text {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// The last three have the wrong types, as in some fine-tuned models.
Vocabulary small_vocabulary() {
  using enum TokenType;
  return {.model = "gpt2",
          .split = "gpt-2",
          .tokens = {"a", "Ġ", "Ġa", "<s>", "[PAD]", "<|im_end|>", "<think>", "<stop>"},
          .types = {kNormal, kNormal, kNormal, kControl, kUnused, kNormal, kControl, kUserDefined},
          .merges = {"Ġ a"},
          .bos = 3,
          .eos = 7};
}

TEST(Tokenizer, TellsControlTokensFromReplyMarkers) {
  const Tokenizer tokenizer(small_vocabulary());
  const char* text = "<s> a<|im_end|><think><stop>";
  EXPECT_THAT(tokenizer.encode_prompt(text), ElementsAre(3, 2, 5, 6, 7));
  EXPECT_THAT(tokenizer.encode(text), ElementsAre(2, 6));
  EXPECT_THAT(tokenizer.stop_tokens(), ElementsAre(5, 7));
  std::string bytes;
  for (Token token = 0; token < 10; ++token) bytes += tokenizer.bytes(token);
  EXPECT_EQ(bytes, "a  a<think>");
  EXPECT_EQ(tokenizer.spelling(5), "<|im_end|>");
}

TEST(Tokenizer, StopsAtBothOfQwensEndsWhicheverTheFileNames) {
  Vocabulary vocabulary = small_vocabulary();
  vocabulary.tokens[7] = "<|endoftext|>";
  for (const Token named : {5, 7}) {
    vocabulary.eos = named;
    EXPECT_THAT(Tokenizer(vocabulary).stop_tokens(), ElementsAre(5, 7));
  }
}

// The file names the first, and has them all as text.
std::vector<std::string> stops_among(const std::vector<std::string>& spellings) {
  const Tokenizer tokenizer({.model = "gpt2",
                             .split = "gpt-2",
                             .tokens = spellings,
                             .types = std::vector(spellings.size(), TokenType::kUserDefined),
                             .eos = 0});
  std::vector<std::string> stops;
  for (const Token token : tokenizer.stop_tokens()) stops.push_back(spellings[token]);
  return stops;
}

TEST(Tokenizer, KnowsWhereEachFamilysRepliesEnd) {
  EXPECT_THAT(stops_among({"<|end|>", "<|return|>", "<|call|>"}),
              ElementsAre("<|return|>", "<|call|>"));
  EXPECT_THAT(stops_among({"</s>", "<|end|>", "<|user|>"}), ElementsAre("</s>", "<|end|>"));
  EXPECT_THAT(stops_among({"<|endoftext|>", "<|user|>", "<|assistant|>", "<|observation|>"}),
              ElementsAre("<|endoftext|>", "<|user|>", "<|observation|>"));
  EXPECT_THAT(stops_among({"<eos>", "<turn|>", "<tool_call|>", "<|tool_response>"}),
              ElementsAre("<eos>", "<turn|>", "<|tool_response>"));
  EXPECT_THAT(stops_among({"<eos>", "<start_of_turn>", "<end_of_turn>"}),
              ElementsAre("<eos>", "<end_of_turn>"));
}

TEST(Tokenizer, EndsAPassageAsTheFileSays) {
  Vocabulary vocabulary = small_vocabulary();
  EXPECT_THAT(Tokenizer(vocabulary).encode_passage("a"), ElementsAre(0));
  vocabulary.add_eos = true;
  EXPECT_THAT(Tokenizer(vocabulary).encode_passage("a"), ElementsAre(0, 7));
  EXPECT_THROW(Tokenizer(vocabulary).encode_pair("a", "a"), InputError);
}

TEST(Tokenizer, AddsBosAsTheFileOrElseTheSplitSays) {
  Vocabulary vocabulary = small_vocabulary();
  for (const char* split : {"gpt-2", "smollm", "qwen2", "qwen35"}) {
    vocabulary.split = split;
    EXPECT_THAT(Tokenizer(vocabulary).encode_prompt("a"), ElementsAre(0)) << split;
  }
  vocabulary.split = "llama-bpe";
  EXPECT_THAT(Tokenizer(vocabulary).encode_prompt("a"), ElementsAre(3, 0));
  EXPECT_THAT(Tokenizer(vocabulary).encode_prompt("<s>a"), ElementsAre(3, 0));
  EXPECT_THAT(Tokenizer(vocabulary).encode("a"), ElementsAre(0));
  vocabulary.add_bos = false;
  EXPECT_THAT(Tokenizer(vocabulary).encode_prompt("a"), ElementsAre(0));
}

TEST(Tokenizer, RefusesWhatItCannotRunExactly) {
  const auto expect_refusal = [](const char* message, void (*change)(Vocabulary&)) {
    Vocabulary vocabulary = small_vocabulary();
    change(vocabulary);
    EXPECT_THAT([&] { Tokenizer{vocabulary}; },
                ThrowsMessage<std::runtime_error>(HasSubstr(message)));
  };
  expect_refusal("'t5' is not supported", [](Vocabulary& v) { v.model = "t5"; });
  expect_refusal("lacks one of [UNK]", [](Vocabulary& v) { v.model = "bert"; });
  expect_refusal("'falcon' is not supported", [](Vocabulary& v) { v.split = "falcon"; });
  expect_refusal("tokenizer.ggml.pre", [](Vocabulary& v) { v.split = ""; });
  expect_refusal("8 tokens and 7 token types", [](Vocabulary& v) { v.types.pop_back(); });
  expect_refusal("names token 8", [](Vocabulary& v) { v.turn_ends = {8}; });
  expect_refusal("merge 0 is not a pair", [](Vocabulary& v) { v.merges = {"a"}; });
  expect_refusal("added token 3", [](Vocabulary& v) { v.tokens[3] = "\x80"; });
  expect_refusal("lacks a score", [](Vocabulary& v) { v.model = "llama"; });
  expect_refusal("without byte tokens", [](Vocabulary& v) {
    v.model = "llama";
    v.scores.resize(v.tokens.size());
  });
}

TEST(Utf8, FindsOverlongFormsSurrogatesAndCutCharacters) {
  EXPECT_EQ(find_invalid_utf8("aé\uD7FF\U0010FFFF"), std::string::npos);
  for (const char* bytes : {"a\xC0\x80", "a\xE0\x9F\xBF", "a\xED\xA0\x80", "a\xF0\x8F\xBF\xBF",
                            "a\xF4\x90\x80\x80", "a\xE2\x82", "a\x80"}) {
    EXPECT_EQ(find_invalid_utf8(bytes), 1);
  }
  EXPECT_EQ(valid_utf8("\xE2\x82!\xC0\x80\xF0\x9F"), "\uFFFD!\uFFFD\uFFFD\uFFFD");
}

}  // namespace
}  // namespace diemux::text
