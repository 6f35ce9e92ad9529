// Gemma 4's form, in which one of the two outer marks may be missing or doubled. The arguments are
// like JSON, but keys are bare, and a string lies unescaped between two marks.

#include <nlohmann/json.hpp>

#include "model/chat/call_reader.h"
#include "model/chat/cursor.h"
#include "model/chat/json_object.h"
#include "model/chat/markers.h"
#include "model/json/json.h"

namespace diemux::chat {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

// Of the one that `text` starts with, which a model may write out of habit. 0 if it is not closed.
std::size_t json_string_size(std::string_view text) {
  for (std::size_t at = 1; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text[at] == '"') return at + 1;
  }
  return 0;
}

// Only respells the arguments. Whether they make sense is for the parser of JSON to say.
class Respeller {
 public:
  explicit Respeller(bool is_enforced) : is_enforced_(is_enforced) {}

  std::optional<std::string> arguments(std::string_view text) {
    while (!(text = trim_left(text)).empty()) {
      const std::size_t size = take_piece(text);
      if (size == 0) return std::nullopt;
      text.remove_prefix(size);
    }
    return json_arguments(json_);
  }

 private:
  // Returns its size, or 0 if there is none.
  std::size_t take_piece(std::string_view text) {
    if (text.starts_with(kGemmaQuote)) {
      const std::size_t close = text.find(kGemmaQuote, 1);
      if (close == kNone) return 0;
      json_ += json::to_text(text.substr(kGemmaQuote.size(), close - kGemmaQuote.size()));
      return close + kGemmaQuote.size();
    }
    if (text[0] == '"') {
      const std::size_t size = json_string_size(text);
      json_ += text.substr(0, size);
      return size;
    }
    const std::string_view bare = text.substr(0, text.find_first_of(kGemmaBareEnds));
    if (bare.empty()) return take_sign(text[0]);
    const std::string_view word = trim_right(bare);
    if (open_.ends_with('{') && (json_.ends_with('{') || json_.ends_with(','))) {
      json_ += json::to_text(is_enforced_ ? bare : word);
    } else {
      json_.append(as_json_word(word)) += ' ';
    }
    return bare.size();
  }

  std::size_t take_sign(char sign) {
    json_ += sign;
    if (sign == '{' || sign == '[') open_ += sign;
    if ((sign == '}' || sign == ']') && !open_.empty()) open_.pop_back();
    return 1;
  }

  bool is_enforced_;
  std::string json_;
  std::string open_;  // Brackets.
};

class GemmaReader : public CallReader {
 public:
  explicit GemmaReader(const ReplyFormat& format) : format_(format) {}

  std::optional<Verdict> read(std::string_view text, bool has_ended) override {
    if (begin_ == 0) {
      Cursor cursor(text, 0, has_ended);
      const bool is_call = read_head(cursor);
      if (cursor.is_unsure()) return std::nullopt;
      if (!is_call) return Verdict{0};
      begin_ = end_ = cursor.at();
    }
    // Any mark but a quote ends it.
    while ((end_ = std::min(text.find(kMarkByte, end_), text.size())) < text.size() &&
           text.substr(end_).starts_with(kGemmaQuote)) {
      ++end_;
    }
    if (end_ == text.size() && !has_ended) return std::nullopt;
    const bool has_close = text.substr(end_).starts_with(kGemmaCallClose);
    const std::size_t size = end_ + (has_close ? kGemmaCallClose.size() : 0);
    std::optional<std::string> arguments =
        Respeller(format_.enforcement.has_value()).arguments(text.substr(begin_, end_ - begin_));
    if (!arguments || (!has_open_ && !has_close)) return Verdict{size};
    return Verdict{size, ToolCall{name_, std::move(*arguments)}};
  }

 private:
  bool read_head(Cursor& cursor) {
    has_open_ = cursor.take_all(kGemmaCallOpen) > 0;
    const bool has_label = cursor.take(kGemmaCallLabel);
    name_ = cursor.take_name();
    return cursor.sees("{") && can_be_called(format_, name_, has_open_ && has_label);
  }

  const ReplyFormat& format_;
  std::string name_;
  bool has_open_ = false;
  std::size_t begin_ = 0;  // Of the arguments.
  std::size_t end_ = 0;
};

}  // namespace

std::unique_ptr<CallReader> make_gemma_reader(const ReplyFormat& format) {
  return std::make_unique<GemmaReader>(format);
}

}  // namespace diemux::chat
