#include "model/convert/vocabulary.h"

#include <fmt/core.h>

#include <charconv>
#include <unordered_set>

#include "model/convert/splits.h"
#include "model/gguf/io.h"

namespace diemux::convert {
namespace {

// The values of tokenizer.ggml.token_type.
enum TokenType : std::int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

struct Table {
  std::vector<std::string> tokens;
  std::vector<std::int32_t> types;
  TokenIds ids;

  void put(const Json& entry, std::uint64_t id, const std::string& text, TokenType type) {
    if (id >= tokens.size())
      entry.refuse(fmt::format("the model has only {} tokens", tokens.size()));
    if ((types[id] != kUnused && tokens[id] != text) || ids.emplace(text, id).first->second != id) {
      entry.refuse("another token has the same id or text");
    }
    tokens[id] = text;
    types[id] = type;
  }

  void put_added(const Json& entry, std::uint64_t id) {
    for (const char* option : {"lstrip", "rstrip", "single_word"}) {
      if (entry[option].flag_or(false)) entry.refuse(fmt::format("{} is not supported", option));
    }
    put(entry, id, entry["content"].string(),
        entry["special"].flag_or(false) ? kControl : kUserDefined);
  }

  bool is_normal(const std::string& text) const {
    const auto found = ids.find(text);
    return found != ids.end() && types[found->second] == kNormal;
  }
};

Table read_tokens(const Json& tokenizer, const Json& settings, std::uint32_t size) {
  Table table{std::vector<std::string>(size), std::vector<std::int32_t>(size, kUnused), {}};
  for (const Json& entry : tokenizer["model"]["vocab"].fields())
    table.put(entry, entry.integer(), entry.key(), kNormal);
  for (const Json& entry : tokenizer["added_tokens"].items())
    table.put_added(entry, entry["id"].integer());
  // Some checkpoints name more tokens here.
  for (const Json& entry : settings["added_tokens_decoder"].fields()) {
    std::uint64_t id = size;
    std::from_chars(entry.key().data(), entry.key().data() + entry.key().size(), id);
    if (id < size && table.types[id] == kUnused) table.put_added(entry, id);
  }
  for (std::uint32_t id = 0; id < size; ++id) {
    if (table.types[id] == kUnused) table.tokens[id] = fmt::format("[PAD{}]", id);
  }
  return table;
}

// Each as "left right". Newer files store a pair instead.
std::vector<std::string> read_merges(const Json& model) {
  std::vector<std::string> merges;
  for (const Json& merge : model["merges"].items()) {
    std::string text = merge.is_string() ? merge.string() : "";
    if (merge.is_array()) {
      for (const Json& side : merge.items()) text += (text.empty() ? "" : " ") + side.string();
    }
    if (text.find(' ') == std::string::npos || text.find(' ') != text.rfind(' ')) {
      merge.refuse("it should be two tokens without spaces");
    }
    merges.push_back(std::move(text));
  }
  return merges;
}

void mark_fallbacks(const Json& model, Table& table) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string text = fmt::format("<0x{:02X}>", byte);
    if (!table.ids.contains(text))
      model["byte_fallback"].refuse("the token " + text + " is missing");
    table.types[table.ids.at(text)] = kByte;
  }
  const auto unknown = table.ids.find(model["unk_token"].string_or(""));
  if (unknown != table.ids.end()) table.types[unknown->second] = kUnknown;
}

// SentencePiece joins any two neighbours that spell a token, the best score first. A list of merges
// says the same only if it has every such pair.
std::vector<float> scores_of(const Json& model, const Table& table) {
  const std::vector<std::string> merges = read_merges(model);
  std::vector<float> scores(table.tokens.size());
  for (std::size_t rank = merges.size(); rank-- > 0;) {
    std::string joined = merges[rank];
    std::erase(joined, ' ');
    if (table.ids.contains(joined)) scores[table.ids.at(joined)] = -static_cast<float>(rank + 1);
  }
  constexpr std::size_t kMaxPieceBytes = 1024;
  const std::unordered_set<std::string> listed(merges.begin(), merges.end());
  for (const std::string& token : table.tokens) {
    if (!table.is_normal(token)) continue;
    if (token.size() > kMaxPieceBytes) model["type"].refuse("a token is over 1024 bytes long");
    for (std::size_t cut = 1; cut < token.size(); ++cut) {
      const std::string left = token.substr(0, cut);
      const std::string right = token.substr(cut);
      if (table.is_normal(left) && table.is_normal(right) && !listed.contains(left + " " + right)) {
        model["byte_fallback"].refuse("the merges are not SentencePiece's: one is missing for " +
                                      gguf::printable(token));
      }
    }
  }
  return scores;
}

// Gemma 3 lists its runs of marked spaces as added tokens too. No text spells them: merges make
// them.
void add_gemma_pieces(const Json& model, Table& table, gguf::Metadata& metadata) {
  if (model["ignore_merges"].flag_or(false)) model["ignore_merges"].refuse("Gemma's merges count");
  mark_fallbacks(model, table);
  for (std::size_t id = 0; id < table.tokens.size(); ++id) {
    if (table.types[id] == kUserDefined && table.tokens[id].find("▁") != std::string::npos) {
      table.types[id] = kNormal;
    }
  }
  metadata.set("tokenizer.ggml.model", "gemma4");
  metadata.set("tokenizer.ggml.add_space_prefix", false);
  metadata.set("tokenizer.ggml.merges", read_merges(model));
}

// GGUF marks a word's first piece, where WordPiece marks the later ones.
void add_word_pieces(const Json& tokenizer, Table& table, gguf::Metadata& metadata) {
  const Json model = tokenizer["model"];
  if (model["continuing_subword_prefix"].string_or("##") != "##") {
    model["continuing_subword_prefix"].refuse("only ## is supported");
  }
  if (model["max_input_chars_per_word"].number_or(100) != 100) {
    model["max_input_chars_per_word"].refuse("only 100 is supported");
  }
  const BertNormalizer normalizer = bert_normalizer(tokenizer);
  const auto id_of = [&](const std::string& text) {
    if (!table.ids.contains(text))
      model["type"].refuse("the token " + gguf::printable(text) + " is missing");
    table.types[table.ids.at(text)] = kControl;
    return table.ids.at(text);
  };
  metadata.set("tokenizer.ggml.model", "bert");
  metadata.set("tokenizer.ggml.pre", "default");
  metadata.set("tokenizer.ggml.normalizer.lowercase", normalizer.lowercases);
  metadata.set("tokenizer.ggml.normalizer.strip_accents", normalizer.strips_accents);
  metadata.set("tokenizer.ggml.bos_token_id", id_of("[CLS]"));
  metadata.set("tokenizer.ggml.seperator_token_id", id_of("[SEP]"));  // So GGUF spells it.
  metadata.set("tokenizer.ggml.unknown_token_id", id_of(model["unk_token"].string_or("[UNK]")));
  for (std::size_t id = 0; id < table.tokens.size(); ++id) {
    std::string& token = table.tokens[id];
    if (table.types[id] == kNormal) token = token.starts_with("##") ? token.substr(2) : "▁" + token;
  }
}

void add_merges(const Json& tokenizer, Table& table, gguf::Metadata& metadata) {
  const Json model = tokenizer["model"];
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].string_or("").empty()) model[affix].refuse("word affixes are not supported");
  }
  const bool has_fallback = model["byte_fallback"].flag_or(false);
  if (has_fallback && is_gemma_style(tokenizer)) {
    add_gemma_pieces(model, table, metadata);
  } else if (has_fallback) {
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.pre", "default");
    metadata.set("tokenizer.ggml.add_space_prefix", adds_space_prefix(tokenizer));
    mark_fallbacks(model, table);
    metadata.set("tokenizer.ggml.scores", scores_of(model, table));
  } else {
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", byte_level_split(tokenizer));
    metadata.set("tokenizer.ggml.merges", read_merges(model));
  }
}

}  // namespace

TokenIds add_vocabulary(const Json& tokenizer, const Json& settings, std::uint32_t size,
                        gguf::Metadata& metadata) {
  const Json model = tokenizer["model"];
  // The oldest files name no type.
  const std::string type =
      model["type"].string_or(model["max_input_chars_per_word"] ? "WordPiece" : "BPE");
  if (type != "BPE" && type != "WordPiece") {
    model["type"].refuse("only BPE and WordPiece tokenizers convert");
  }
  Table table = read_tokens(tokenizer, settings, size);
  (type == "BPE" ? add_merges : add_word_pieces)(tokenizer, table, metadata);
  metadata.set("tokenizer.ggml.tokens", std::move(table.tokens));
  metadata.set("tokenizer.ggml.token_type", std::move(table.types));
  return std::move(table.ids);
}

}  // namespace diemux::convert
