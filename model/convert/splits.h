#pragma once

// Recognises, from its definition, how a tokenizer.json prepares text for merging.

#include <string>

#include "model/convert/json.h"

namespace diemux::convert {

// For byte-level BPE: the name that GGUF has for the split.
std::string byte_level_split(const Json& tokenizer);

// For SentencePiece: whether a space goes before the text.
bool adds_space_prefix(const Json& tokenizer);

// Whether it is Gemma's, which marks spaces and cuts nowhere.
bool is_gemma_style(const Json& tokenizer);

struct BertNormalizer {
  bool lowercases;
  bool strips_accents;
};

// For WordPiece.
BertNormalizer bert_normalizer(const Json& tokenizer);

}  // namespace diemux::convert
