#pragma once

// The routes of llama.cpp's and vLLM's servers that editors and evaluators use.

#include "daemon/api/dialect.h"

namespace diemux::api::llama {

extern const Dialect kInfill;
extern const Dialect kTokenize;
extern const Dialect kDetokenize;
extern const Dialect kTokenizerInfo;

}  // namespace diemux::api::llama
