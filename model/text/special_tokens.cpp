#include "model/text/special_tokens.h"

#include <algorithm>
#include <string_view>

namespace diemux::text {
namespace {

// Files name one or two of a model's stop tokens, and models use the others too.
constexpr std::string_view kStops[] = {
    "<|im_end|>", "<|endoftext|>",    "<|eot_id|>", "<|eom_id|>",     "<|end|>",
    "</s>",       "<|end_of_text|>",  "<|return|>", "<|call|>",       "<end_of_turn>",
    "<turn|>",    "<|tool_response>", "<eos>",      "<|observation|>"};
// The reply parser has to see these, and clients send them back in assistant turns.
constexpr std::string_view kReplyMarkers[] = {
    "<think>",   "</think>",   "[THINK]",     "[/THINK]",     "<tool_call>",
    "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "</tool_call>"};
// Some files have these as text, with which a message could end a turn or a tool's result.
constexpr std::string_view kControls[] = {
    "<start_of_turn>",  "<end_of_turn>", "<|turn>",      "<turn|>",  "<|channel>",
    "<channel|>",       "<|tool_call>",  "<tool_call|>", "<|\"|>",   "<|tool_response>",
    "<tool_response|>", "[TOOL_CALLS]",  "[ARGS]",       "[CALL_ID]"};

template <typename Range, typename Item>
bool contains(const Range& range, const Item& item) {
  return std::find(std::begin(range), std::end(range), item) != std::end(range);
}

// Fine-tuned models often add <|im_start|> and its like without marking them.
bool looks_like_control(std::string_view spelling) {
  return spelling.size() > 4 && spelling.starts_with("<|") && spelling.ends_with("|>") &&
         spelling.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", 2) ==
             spelling.size() - 2;
}

TokenType effective_type(std::string_view spelling, TokenType declared) {
  if (declared == TokenType::kControl && contains(kReplyMarkers, spelling)) {
    return TokenType::kUserDefined;
  }
  const bool is_control = declared == TokenType::kUnknown || looks_like_control(spelling) ||
                          contains(kControls, spelling);
  return is_control ? TokenType::kControl : declared;
}

}  // namespace

std::vector<Token> settle_special_tokens(Vocabulary& vocabulary) {
  const std::vector<std::string>& spellings = vocabulary.tokens;
  // In Harmony, <|end|> comes between the messages of one reply.
  const bool is_harmony = contains(spellings, "<|return|>") && contains(spellings, "<|call|>");
  // GLM closes no turn, but begins the next.
  const bool is_glm = contains(spellings, "<|observation|>");
  std::vector<Token> stops;
  for (Token token = 0; token < spellings.size(); ++token) {
    const std::string& spelling = spellings[token];
    TokenType& type = vocabulary.types[token];
    type = effective_type(spelling, type);
    const bool is_named = token == vocabulary.eos || contains(vocabulary.turn_ends, token);
    if (type == TokenType::kUserDefined && (is_named || token == vocabulary.bos)) {
      type = TokenType::kControl;
    }
    const bool is_usual = type == TokenType::kControl &&
                          (contains(kStops, spelling) || (is_glm && spelling == "<|user|>"));
    if ((is_named || is_usual) && !(is_harmony && spelling == "<|end|>")) stops.push_back(token);
  }
  return stops;
}

}  // namespace diemux::text
