#include "model/grammar/grammar.h"

#include <fmt/core.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <cassert>
#include <mutex>

#include "model/grammar/structure.h"

namespace diemux::grammar {
namespace {

constexpr std::int64_t kCacheBytes = 128 << 20;

class GrammarMatcher : public Matcher {
 public:
  GrammarMatcher(const xgrammar::CompiledGrammar& grammar, std::size_t vocabulary)
      : matcher_(grammar), vocabulary_(vocabulary) {}

  void fill_mask(std::span<std::uint32_t> mask) override {
    std::int64_t words = xgrammar::GetBitmaskSize(vocabulary_);
    assert(mask.size() >= static_cast<std::size_t>(words));
    DLTensor tensor{.data = mask.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &words};
    matcher_.FillNextTokenBitmask(&tensor);
    if (vocabulary_ % 32 != 0) mask[words - 1] &= (1U << vocabulary_ % 32) - 1;
    std::fill(mask.begin() + words, mask.end(), 0);
  }

  void accept(text::Token token) override {
    if (token >= vocabulary_ || !matcher_.AcceptToken(token)) {
      throw std::runtime_error(fmt::format("token {} does not fit the reply's grammar", token));
    }
    ++accepted_;
  }

  void roll_back(std::uint32_t tokens) override {
    if (tokens > accepted_) {
      throw std::runtime_error(
          fmt::format("a grammar cannot undo {} of {} tokens", tokens, accepted_));
    }
    matcher_.Rollback(static_cast<int>(tokens));
    accepted_ -= tokens;
  }

 private:
  xgrammar::GrammarMatcher matcher_;
  std::size_t vocabulary_;
  std::uint32_t accepted_ = 0;
};

xgrammar::TokenizerInfo index_vocabulary(const text::Tokenizer& tokenizer) {
  if (tokenizer.stop_tokens().empty()) {
    throw text::InputError("this model has no stop token, so its replies cannot be constrained");
  }
  // Control tokens have no bytes, which to xgrammar means that they are never allowed.
  std::vector<std::string> bytes;
  for (text::Token token = 0; token < tokenizer.size(); ++token) {
    bytes.emplace_back(tokenizer.bytes(token));
  }
  const std::vector<std::int32_t> stops(tokenizer.stop_tokens().begin(),
                                        tokenizer.stop_tokens().end());
  return {bytes, xgrammar::VocabType::RAW, std::nullopt, stops};
}

// xgrammar lets a string with a length limit hold raw control codes, which JSON forbids. The rule
// must remain one character class: with escapes as alternatives, masks take minutes.
std::string mend_bounded_strings(std::string ebnf) {
  constexpr std::string_view kFaulty = R"([^\"\\\r\n])";
  constexpr std::string_view kMended = R"([^\"\\\0-\x1f])";
  for (std::size_t at = 0; (at = ebnf.find(kFaulty, at)) != std::string::npos;) {
    ebnf.replace(at, kFaulty.size(), kMended);
  }
  return ebnf;
}

std::string to_ebnf(const std::string& structure) {
  const auto parsed = xgrammar::Grammar::FromStructuralTag(structure);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&parsed)) {
    throw std::runtime_error(std::visit([](const auto& cause) { return cause.what(); }, *error));
  }
  return mend_bounded_strings(std::get<xgrammar::Grammar>(parsed).ToString());
}

}  // namespace

class Compiler::Impl {
 public:
  explicit Impl(const text::Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  std::unique_ptr<Matcher> matcher(const std::string& structure) {
    xgrammar::GrammarCompiler& ready = compiler();
    try {
      return std::make_unique<GrammarMatcher>(ready.CompileGrammar(to_ebnf(structure)),
                                              tokenizer_.size());
    } catch (const std::runtime_error& error) {
      throw text::InputError(
          fmt::format("the reply's format cannot be enforced: {}", error.what()));
    }
  }

 private:
  xgrammar::GrammarCompiler& compiler() {
    const std::lock_guard lock(mutex_);
    // One thread: the host's other core feeds the dies.
    if (!compiler_) compiler_.emplace(index_vocabulary(tokenizer_), 1, true, kCacheBytes);
    return *compiler_;
  }

  const text::Tokenizer& tokenizer_;
  std::mutex mutex_;  // Guards the making of compiler_, which is thread-safe itself.
  std::optional<xgrammar::GrammarCompiler> compiler_;
};

Compiler::Compiler(const text::Tokenizer& tokenizer) : impl_(std::make_unique<Impl>(tokenizer)) {}

Compiler::~Compiler() = default;

std::unique_ptr<Matcher> Compiler::matcher(const Constraint& constraint,
                                           const chat::ReplyFormat& format) const {
  const std::optional<std::string> structure = describe_replies(constraint, format);
  return structure ? impl_->matcher(*structure) : nullptr;
}

}  // namespace diemux::grammar
