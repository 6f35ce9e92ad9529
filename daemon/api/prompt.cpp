#include "daemon/api/prompt.h"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/api/error.h"
#include "daemon/service/infill.h"

namespace diemux::api {
namespace {

using chat::Part;
using chat::Unfit;

// Real text has about four bytes a token.
constexpr std::size_t kMaxTextBytesPerToken = 32;
// This much is tokenized whatever the context, so that a refusal can give the count.
constexpr std::size_t kLeastTextLimit = 1 << 20;

void refuse_hopeless_text(Part part, std::size_t bytes, std::uint32_t context) {
  if (bytes > max_text_bytes(context)) throw TooLong(part, bytes, "bytes of text", context);
}

chat::Prompt prompt_for(const chat::Conversation& conversation, const ModelTraits& model) {
  const std::vector<chat::Message>& messages = conversation.messages;
  if (messages.size() > model.context) {
    throw TooLong(Part::kMessages, messages.size(), "messages", model.context);
  }
  std::size_t bytes = 0;
  for (const chat::Message& message : messages) bytes += message.content.size();
  refuse_hopeless_text(Part::kMessages, bytes, model.context);
  if (!model.language.chat) throw Unfit(Part::kModel, "cannot chat: " + model.language.why_no_chat);
  try {
    return model.language.chat->prompt(conversation, max_text_bytes(model.context));
  } catch (const chat::TooMuchText& text) {
    throw TooLong(Part::kMessages, text.bytes, "bytes of text", model.context);
  }
}

chat::Prompt prompt_for(const std::string& text, const ModelTraits& model) {
  refuse_hopeless_text(Part::kPrompt, text.size(), model.context);
  return {.tokens = model.language.tokenizer.encode_prompt(text)};
}

chat::Prompt prompt_for(const std::vector<engine::Token>& tokens, const ModelTraits& model) {
  if (std::ranges::any_of(tokens, [&](engine::Token id) { return id >= model.vocabulary; })) {
    throw Unfit(Part::kPrompt, fmt::format("must hold token ids below {}", model.vocabulary));
  }
  return {.tokens = tokens};
}

chat::Prompt prompt_for(const Gap& gap, const ModelTraits& model) {
  const text::Tokenizer& tokenizer = model.language.tokenizer;
  const std::optional<service::InfillMarkers> markers = service::find_infill_markers(tokenizer);
  if (!markers) throw Unfit(Part::kModel, "cannot fill a gap: its vocabulary has no tokens for it");
  std::size_t bytes = gap.before.size() + gap.after.size();
  for (const Gap::OtherFile& file : gap.surroundings) bytes += file.name.size() + file.text.size();
  refuse_hopeless_text(Part::kPrompt, bytes + gap.surroundings.size(), model.context);

  std::vector<engine::Token> tokens = tokenizer.encode_prompt("");
  const auto add = [&](std::optional<text::Token> marker, const std::string& text) {
    if (marker) tokens.push_back(*marker);
    std::ranges::copy(tokenizer.encode(text), std::back_inserter(tokens));
  };
  const bool names_files = markers->file && !gap.surroundings.empty();
  if (names_files && markers->repository) add(markers->repository, "project\n");
  for (const Gap::OtherFile& file : gap.surroundings) {
    add(markers->file, names_files ? file.name + "\n" + file.text : file.text + "\n\n");
  }
  if (names_files) add(markers->file, "file\n");
  add(markers->prefix, gap.before);
  add(markers->suffix, gap.after);
  tokens.push_back(markers->middle);
  return {.tokens = std::move(tokens)};
}

// Some clients offer a tool with every request, and cannot be set up if that is an error.
bool must_leave_tools_out(const chat::Conversation& conversation, const Options& options,
                          const ModelTraits& model) {
  return !conversation.tools.empty() && !options.constraint.require_call && model.language.chat &&
         model.language.chat->call_syntax() == chat::CallSyntax::kNone;
}

}  // namespace

// Tokenizing the largest body takes many seconds and most of a gigabyte.
std::size_t max_text_bytes(std::uint32_t context) {
  return std::max(kMaxTextBytesPerToken * context, kLeastTextLimit);
}

chat::Prompt prompt_of(const Input& input, const Options& options, const ModelTraits& model) {
  const auto* conversation = std::get_if<chat::Conversation>(&input);
  if (conversation != nullptr && must_leave_tools_out(*conversation, options, model)) {
    chat::Conversation plain = *conversation;
    plain.tools.clear();
    return prompt_for(plain, model);
  }
  return std::visit([&model](const auto& known) { return prompt_for(known, model); }, input);
}

}  // namespace diemux::api
