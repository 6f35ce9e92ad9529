#pragma once

// The settings of the models that embed or rerank.

#include "model/convert/checkpoint.h"
#include "model/convert/json.h"
#include "model/layout/layout.h"

namespace diemux::convert {

// The prompt that Qwen3-Reranker was trained on. GGUF keeps it as the template "rerank".
extern const char* const kQwenRerankPrompt;

bool is_encoder(const Json& config);
layout::Shape read_encoder(const Json& config);

// kNone for a model that writes text.
layout::Pooling read_pooling(const Checkpoint& checkpoint, const layout::Shape& shape);

}  // namespace diemux::convert
