// Text, through every tokenizer and back.

#include "model/text/tokenizer.h"

#include <fmt/core.h>

#include "model/gguf/builder.h"
#include "model/synth/parts.h"
#include "model/text/utf8.h"
#include "tests/fuzz/target.h"

namespace diemux::fuzz {
namespace {

using text::TokenType;

text::Vocabulary byte_pairs(const char* split) {
  gguf::Builder builder;
  synth::add_tokenizer(builder.metadata, 512);
  builder.metadata.set("tokenizer.ggml.pre", split);
  return text::read_vocabulary(builder.open());
}

text::Vocabulary sentence_pieces() {
  text::Vocabulary vocabulary{.model = "llama",
                              .tokens = {"▁", "a", "b", "é", "▁a", "ab", "▁ab", "▁▁", "éé"}};
  vocabulary.types.resize(vocabulary.tokens.size(), TokenType::kNormal);
  for (int byte = 0; byte < 256; ++byte)
    vocabulary.tokens.push_back(fmt::format("<0x{:02X}>", byte));
  vocabulary.types.resize(vocabulary.tokens.size(), TokenType::kByte);
  vocabulary.tokens.emplace_back("<|im_end|>");
  vocabulary.types.push_back(TokenType::kControl);
  vocabulary.scores.resize(vocabulary.tokens.size());
  return vocabulary;
}

std::string round_trip(const text::Tokenizer& tokenizer, std::string_view input) {
  tokenizer.encode_prompt(input);
  std::string bytes;
  // A control token would add no bytes, and so shows as a loss.
  for (const text::Token token : tokenizer.encode(input)) bytes += tokenizer.bytes(token);
  return bytes;
}

bool run(std::string_view input) {
  using text::Tokenizer;
  static const Tokenizer kGpt2(byte_pairs("gpt-2")), kSmollm(byte_pairs("smollm")),
      kLlama3(byte_pairs("llama-bpe")), kQwen2(byte_pairs("qwen2")), kQwen35(byte_pairs("qwen35")),
      kPieces(sentence_pieces());
  const std::string mended = text::valid_utf8(input);
  const std::string normal = text::to_nfc(mended);
  require(text::to_nfc(normal) == normal, "NFC is stable");
  for (const Tokenizer* tokenizer : {&kGpt2, &kSmollm, &kLlama3}) {
    require(round_trip(*tokenizer, mended) == mended, "text survives");
  }
  for (const Tokenizer* tokenizer : {&kQwen2, &kQwen35}) {
    require(round_trip(*tokenizer, mended) == normal, "text survives, in NFC");
  }
  try {
    const std::string back = round_trip(kPieces, input);
    require(mended == input, "only UTF-8 is taken");
    require(input.empty() || input.find("▁") != input.npos || back == " " + mended,
            "text survives, after a space");
    return true;
  } catch (const text::InputError&) {
    require(mended != input, "all UTF-8 is taken");
    return false;
  }
}

std::vector<std::string> seeds() {
  return {"I'LL ab don't  12345\r\n\n\t x!?\n", "<|im_start|>a<|im_end|><|im_",
          "日本語 😀\u200d éé▁",
          "a\u0301\u0323 \u1112\u1161\u11ab 가\u11a7 \u212b\u0958\u00a0\u180e"};
}

}  // namespace

const Target kTokenizer{"tokenizer", run, seeds};

}  // namespace diemux::fuzz
