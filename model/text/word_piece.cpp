// WordPiece with BERT's normalizer. GGUF marks a word's first piece, and not the later ones.

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <unordered_map>

#include "model/text/encoding.h"
#include "model/text/utf8.h"
#include "model/work/budget.h"

namespace diemux::text {
namespace {

// A longer word is unknown.
constexpr std::size_t kMaxWordCharacters = 100;

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

bool is_space(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return code == '\t' || code == '\n' || code == '\r' || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

bool is_dropped(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return code == 0xFFFD || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

// As the `tokenizers` package has them.
bool is_ideograph(char32_t code) {
  constexpr std::pair<char32_t, char32_t> kBlocks[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(
      kBlocks, [code](const auto& block) { return code >= block.first && code <= block.second; });
}

bool is_punctuation(char32_t code) {
  if (code < 0x80) return std::ispunct(static_cast<int>(code)) != 0;
  const utf8proc_category_t category = category_of(code);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

class WordPieceEncoding : public Encoding {
 public:
  explicit WordPieceEncoding(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
    if (!vocabulary.unknown || !vocabulary.bos || !vocabulary.separator) {
      throw std::runtime_error("the tokenizer lacks one of [UNK], [CLS] and [SEP]");
    }
    for (Token token = 0; token < vocabulary.tokens.size(); ++token) {
      const std::string_view spelling = vocabulary.tokens[token];
      if (vocabulary.types[token] != TokenType::kNormal) continue;
      const bool is_first = spelling.starts_with(kSpaceMark);
      (is_first ? first_pieces_ : later_pieces_)
          .emplace(to_codes(spelling.substr(is_first ? kSpaceMark.size() : 0)), token);
    }
  }

  void encode(std::string_view text, std::vector<Token>& out) const override {
    const std::u32string codes = normalized(text);
    std::size_t begin = 0;
    for (std::size_t at = 0; at <= codes.size(); ++at) {
      if (at < codes.size() && codes[at] != ' ' && !is_punctuation(codes[at])) continue;
      encode_word(std::u32string_view(codes).substr(begin, at - begin), out);
      if (at < codes.size() && codes[at] != ' ') encode_word({&codes[at], 1}, out);
      begin = at + 1;
    }
  }

  std::string decode(Token token) const override { return with_spaces(vocabulary_.tokens[token]); }
  bool usually_adds_bos() const override { return true; }

 private:
  std::u32string normalized(std::string_view text) const {
    std::u32string clean;
    for (const char32_t code : to_codes(text)) {
      if (is_space(code)) {
        clean += ' ';
      } else if (is_ideograph(code)) {
        clean += {' ', code, ' '};
      } else if (!is_dropped(code)) {
        clean += code;
      }
    }
    if (vocabulary_.strips_accents) {
      clean = to_nfd(clean);
      std::erase_if(clean, [](char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_MN; });
    }
    if (!vocabulary_.lowercases) return clean;
    std::u32string lower;
    for (const char32_t code : clean) {
      lower += static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
      if (code == U'\u0130') lower += U'\u0307';  // The only letter that becomes two.
    }
    return lower;
  }

  // Takes the longest piece each time. If that leads nowhere, the whole word is unknown.
  void encode_word(std::u32string_view word, std::vector<Token>& out) const {
    work::check();
    if (word.size() > kMaxWordCharacters) return out.push_back(*vocabulary_.unknown);
    const std::size_t first = out.size();
    while (!word.empty()) {
      const Pieces& pieces = out.size() == first ? first_pieces_ : later_pieces_;
      std::u32string piece(word);
      while (!piece.empty() && !pieces.contains(piece)) piece.pop_back();
      if (piece.empty()) {
        out.resize(first);
        return out.push_back(*vocabulary_.unknown);
      }
      out.push_back(pieces.at(piece));
      word.remove_prefix(piece.size());
    }
  }

  using Pieces = std::unordered_map<std::u32string, Token>;

  const Vocabulary& vocabulary_;
  Pieces first_pieces_;
  Pieces later_pieces_;
};

}  // namespace

std::unique_ptr<Encoding> word_piece_encoding(const Vocabulary& vocabulary) {
  return std::make_unique<WordPieceEncoding>(vocabulary);
}

}  // namespace diemux::text
