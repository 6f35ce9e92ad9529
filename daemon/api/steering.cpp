#include "daemon/api/steering.h"

#include <array>
#include <string>

#include "model/chat/markers.h"

namespace diemux::api {
namespace {

using engine::Token;
using Mask = std::span<const std::uint32_t>;

class LoneToken {
 public:
  explicit LoneToken(std::uint32_t vocabulary) : words_((vocabulary + 31) / 32) {}

  Mask mask_for(Token token) {
    words_[word_] = 0;
    word_ = token / 32;
    words_.at(word_) = 1U << token % 32;
    return words_;
  }

 private:
  std::vector<std::uint32_t> words_;
  std::size_t word_ = 0;
};

class Dictation : public engine::Constraint {
 public:
  Dictation(std::vector<Token> tokens, std::uint32_t vocabulary)
      : tokens_(std::move(tokens)), lone_(vocabulary) {}

  Mask mask() override { return done_ < tokens_.size() ? lone_.mask_for(tokens_[done_]) : Mask(); }
  void accept(Token /*token*/) override { ++done_; }
  void roll_back(std::uint32_t tokens) override { done_ -= tokens; }

 private:
  std::vector<Token> tokens_;
  LoneToken lone_;
  std::size_t done_ = 0;
};

// As the reply's parser sees it, up to the first word of the reasoning.
std::string opening_of(const chat::ReplyFormat& form) {
  std::string opening = std::string(form.thought.open).append(form.thought.label);
  return form.call_syntax == chat::CallSyntax::kHarmony ? opening.append(chat::kHarmonyMessage)
                                                        : opening;
}

std::vector<Token> tokens_that_close(std::string_view tag, const text::Tokenizer& tokenizer) {
  if (const auto control = tokenizer.find_control(chat::spelling_of(tag))) return {*control};
  return tokenizer.encode("\n" + std::string(tag));
}

class ReasoningLimit : public engine::Constraint {
 public:
  ReasoningLimit(std::uint32_t budget, const chat::ReplyFormat& form,
                 const text::Tokenizer& tokenizer, std::uint32_t vocabulary,
                 std::unique_ptr<engine::Constraint> format)
      : budget_(budget),
        tokenizer_(tokenizer),
        open_(opening_of(form)),
        close_(form.thought.close),
        closing_(tokens_that_close(close_, tokenizer)),
        lone_(vocabulary),
        format_(std::move(format)) {
    now().phase = form.reasoning == chat::Reasoning::kOpen ? Phase::kReasoning : Phase::kBefore;
  }

  bool is_ready() override { return !format_ || format_->is_ready(); }
  void on_ready(const std::function<void()>& wake) override {
    if (format_) format_->on_ready(wake);
  }

  Mask mask() override {
    const Place& place = now();
    if (place.phase == Phase::kReasoning && place.spent >= budget_ &&
        place.spent - budget_ < closing_.size()) {
      return lone_.mask_for(closing_[place.spent - budget_]);
    }
    return format_ ? format_->mask() : Mask();
  }

  void accept(Token token) override {
    Place place = now();
    if (place.phase == Phase::kReasoning) ++place.spent;
    const std::string_view bytes = tokenizer_.bytes(token);
    for (const char byte : bytes.empty() ? chat::mark_spelled(tokenizer_.spelling(token)) : bytes) {
      place.read(byte, place.phase == Phase::kBefore ? open_ : close_);
    }
    ++position_;
    now() = place;
    if (format_) format_->accept(token);
  }

  void roll_back(std::uint32_t tokens) override {
    position_ -= tokens;
    if (format_) format_->roll_back(tokens);
  }

 private:
  enum class Phase { kBefore, kReasoning, kAnswer };

  struct Place {
    void read(char byte, std::string_view marker) {
      if (phase == Phase::kAnswer) return;
      const bool is_before = phase == Phase::kBefore;
      if (byte != marker[matched]) {
        if (is_before && (matched > 0 || static_cast<unsigned char>(byte) > ' ')) {
          phase = Phase::kAnswer;
        }
        matched = byte == marker[0] ? 1 : 0;
      } else if (++matched == marker.size()) {
        phase = is_before ? Phase::kReasoning : Phase::kAnswer;
        matched = 0;
      }
    }

    Phase phase = Phase::kBefore;
    std::size_t matched = 0;  // Of the marker that ends the phase.
    std::uint32_t spent = 0;
  };

  Place& now() { return places_[position_ % places_.size()]; }

  std::uint32_t budget_;
  const text::Tokenizer& tokenizer_;
  std::string open_;
  std::string close_;
  std::vector<Token> closing_;
  LoneToken lone_;
  std::unique_ptr<engine::Constraint> format_;
  std::array<Place, 2 * std::size_t{engine::kMaxGuesses}>
      places_;  // After each of the last tokens.
  std::size_t position_ = 0;
};

}  // namespace

std::unique_ptr<engine::Constraint> make_dictation(std::vector<Token> tokens,
                                                   std::uint32_t vocabulary) {
  return std::make_unique<Dictation>(std::move(tokens), vocabulary);
}

std::unique_ptr<engine::Constraint> limit_reasoning(std::uint32_t budget,
                                                    const chat::ReplyFormat& form,
                                                    const text::Tokenizer& tokenizer,
                                                    std::uint32_t vocabulary,
                                                    std::unique_ptr<engine::Constraint> format) {
  if (form.reasoning == chat::Reasoning::kNone || budget == UINT32_MAX) return format;
  return std::make_unique<ReasoningLimit>(budget, form, tokenizer, vocabulary, std::move(format));
}

}  // namespace diemux::api
