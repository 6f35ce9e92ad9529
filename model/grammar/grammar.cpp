#include "model/grammar/grammar.h"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>
#include <mutex>

#include "model/grammar/machine.h"
#include "model/grammar/token_tree.h"

namespace diemux::grammar {
namespace {

constexpr std::size_t kMaxKeptMasks = 64;

std::optional<std::size_t> find_objection(const ReplyGrammar& grammar, const std::string& tool,
                                          const std::string& arguments) {
  if (!grammar.tools.contains(tool)) return 0;
  Machine machine(grammar);
  StateId state = machine.start_of_value(grammar.tools.at(tool));
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    state = machine.peek(state, arguments[at]);
    if (state == kDead) return at;
    if (machine.is_cluttered()) machine.tidy({{&state, 1}});
  }
  return machine.can_end(state) ? std::nullopt : std::optional(arguments.size());
}

class GrammarMatcher : public Matcher {
 public:
  GrammarMatcher(std::shared_ptr<const ReplyGrammar> grammar, std::shared_ptr<const TokenTree> tree)
      : grammar_(std::move(grammar)),
        tree_(std::move(tree)),
        machine_(*grammar_),
        history_{machine_.start_of_reply()},
        path_(tree_->longest_token() + 1) {}

  void fill_mask(std::span<std::uint32_t> mask) override {
    assert(mask.size() * 32 >= tree_->token_count());
    path_[0] = machine_.likeness(history_.back(), tree_->longest_token());
    if (const auto known = masks_.find(path_[0]); known != masks_.end()) {
      std::fill(std::ranges::copy(known->second, mask.begin()).out, mask.end(), 0);
      return;
    }
    walk_tree(mask);
    if (masks_.size() == kMaxKeptMasks) masks_.clear();
    masks_[path_[0]].assign(mask.begin(), mask.begin() + (tree_->token_count() + 31) / 32);
  }

  void accept(text::Token token) override {
    if (machine_.is_cluttered()) tidy(0);
    const std::string_view bytes = tree_->bytes(token);
    StateId state = bytes.empty() ? kDead : history_.back();
    for (const char byte : bytes) state = machine_.follow(state, byte);
    const bool is_end =
        std::ranges::count(tree_->stop_tokens(), token) > 0 && machine_.can_end(history_.back());
    if (state == kDead && !is_end) {
      throw std::runtime_error(fmt::format("token {} does not fit the reply's grammar", token));
    }
    history_.push_back(state);
    if (history_.size() > kMaxRollBack + 1) history_.erase(history_.begin());
  }

  void roll_back(std::uint32_t tokens) override {
    if (tokens >= history_.size()) {
      throw std::runtime_error(
          fmt::format("a grammar cannot undo {} of {} tokens", tokens, history_.size() - 1));
    }
    history_.resize(history_.size() - tokens);
  }

  chat::Enforcement enforcement() const override {
    return {grammar_->allows_prose,
            [grammar = grammar_](const std::string& tool, const std::string& arguments) {
              return find_objection(*grammar, tool, arguments);
            }};
  }

 private:
  void walk_tree(std::span<std::uint32_t> mask) {
    const auto allow = [mask](text::Token token) { mask[token / 32] |= 1U << token % 32; };
    std::ranges::fill(mask, 0);
    if (machine_.can_end(path_[0])) std::ranges::for_each(tree_->stop_tokens(), allow);
    const std::span<const TokenTree::Node> nodes = tree_->nodes();
    for (std::size_t index = 0; index < nodes.size();) {
      const TokenTree::Node& node = nodes[index];
      if (machine_.is_cluttered()) tidy(node.depth + 1);
      const StateId next = path_[node.depth + 1] = machine_.peek(path_[node.depth], node.byte);
      if (next != kDead && node.token != TokenTree::kNoToken) allow(node.token);
      index = next != kDead ? index + 1 : node.end;
    }
  }

  void tidy(std::size_t path_size) {
    machine_.tidy({history_, std::span(path_).first(path_size)});
    masks_.clear();
  }

  std::shared_ptr<const ReplyGrammar> grammar_;
  std::shared_ptr<const TokenTree> tree_;
  Machine machine_;
  std::vector<StateId> history_;  // After each of the last tokens, and before them.
  std::vector<StateId> path_;     // Of the walk, at each depth of the tree.
  std::unordered_map<StateId, std::vector<std::uint32_t>> masks_;
};

}  // namespace

class Compiler::Impl {
 public:
  explicit Impl(const text::Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  std::shared_ptr<const TokenTree> tree() {
    if (tokenizer_.stop_tokens().empty()) {
      throw text::InputError("this model has no stop token, so its replies cannot be constrained");
    }
    const std::lock_guard lock(mutex_);
    if (!tree_) tree_ = std::make_shared<TokenTree>(tokenizer_);
    return tree_;
  }

 private:
  const text::Tokenizer& tokenizer_;
  std::mutex mutex_;  // Guards the making of tree_.
  std::shared_ptr<const TokenTree> tree_;
};

Compiler::Compiler(const text::Tokenizer& tokenizer) : impl_(std::make_unique<Impl>(tokenizer)) {}

Compiler::~Compiler() = default;

std::unique_ptr<Matcher> Compiler::matcher(const Constraint& constraint,
                                           const chat::ReplyFormat& format) const {
  std::shared_ptr<const ReplyGrammar> grammar = describe_replies(constraint, format);
  if (!grammar) return nullptr;
  return std::make_unique<GrammarMatcher>(std::move(grammar), impl_->tree());
}

}  // namespace diemux::grammar
