#include "model/chat/snapshots.h"

#include <optional>
#include <span>
#include <string>

namespace diemux::chat {
namespace {

// Harmony and Gemma 4 have more turns, or fewer, than a conversation has messages.
bool begins_users_turn(std::span<const text::Token> tokens, const text::Tokenizer& tokenizer) {
  constexpr std::string_view kUser = "user";
  const std::string_view first = tokenizer.spelling(tokens[0]);
  if (first != "<|start|>" && first != "<|turn>") return false;
  std::string role;
  for (std::size_t at = 1; at < tokens.size() && at <= kUser.size(); ++at) {
    role += tokenizer.spelling(tokens[at]);
  }
  return role.starts_with(kUser);
}

bool ends_turn(text::Token token, const text::Tokenizer& tokenizer) {
  const std::string_view spelling = tokenizer.spelling(token);
  return tokenizer.is_stop(token) || spelling == "<|end|>" || spelling == "<tool_response|>";
}

}  // namespace

// Text is tokenized afresh after each control token, so a prefix that ends with a turn has the same
// tokens whatever follows it.
std::vector<std::uint32_t> snapshot_positions(const std::vector<text::Token>& tokens,
                                              const text::Tokenizer& tokenizer,
                                              std::size_t turns_after_user) {
  std::vector<std::uint32_t> turn_ends;
  std::size_t last_instruction = 0;
  std::optional<std::size_t> last_user;
  for (std::uint32_t position = 1; position + 1 < tokens.size(); ++position) {
    if (ends_turn(tokens[position], tokenizer)) turn_ends.push_back(position + 1);
    if (!begins_users_turn(std::span(tokens).subspan(position), tokenizer)) continue;
    if (!last_user && !turn_ends.empty()) last_instruction = turn_ends.size() - 1;
    last_user = turn_ends.size();
  }
  std::vector<std::uint32_t> positions;
  for (std::size_t index = 0; index < turn_ends.size(); ++index) {
    const std::size_t later_turns = turn_ends.size() - 1 - index;
    const bool is_last_user = last_user ? index == *last_user : later_turns == turns_after_user;
    if (index == last_instruction ||  // For a new conversation with this system prompt.
        is_last_user ||               // For when the reasoning of a tool loop is dropped.
        later_turns == 1 ||           // For an edited last message.
        later_turns == 0) {           // For the next turn, or another try at this one.
      positions.push_back(turn_ends[index]);
    }
  }
  return positions;
}

}  // namespace diemux::chat
