#pragma once

// Embeddings as OpenAI's and Ollama's clients ask for them, and reranking as Jina's and Cohere's
// do.

#include "daemon/api/dialect.h"

namespace diemux::api::retrieval {

extern const Dialect kEmbeddings;
extern const Dialect kApiEmbed;
extern const Dialect kApiEmbeddings;  // Ollama's older route, for one text.
extern const Dialect kRerank;

}  // namespace diemux::api::retrieval
