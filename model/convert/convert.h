#pragma once

// Converts a transformers checkpoint to GGUF, a piece at a time.

#include <cstdint>
#include <functional>
#include <string>

#include "model/convert/checkpoint.h"
#include "model/gguf/pending_file.h"

namespace diemux::convert {

inline constexpr const char* kDefaultQuant = "Q8_0";
inline constexpr const char* kQuantChoices = "Q8_0, BF16 or F32";

// Raise it when the same checkpoint would give another file, so that `pull --update` converts anew.
inline constexpr int kVersion = 3;

// BF16 means without loss: a matrix stored as F16 or F32 stays so. MXFP4 always does.
bool can_convert_to(const std::string& quant);

// May throw, to cancel.
using OnProgress = std::function<void(std::uint64_t done_bytes, std::uint64_t total_bytes)>;
using OnWarning = std::function<void(const std::string&)>;

// Throws Error, before writing a weight, for a model that it cannot convert exactly. The caller
// commits `file`.
void convert(const Checkpoint& checkpoint, const std::string& quant, gguf::PendingFile& file,
             const OnProgress& on_progress, const OnWarning& on_warning = {});

}  // namespace diemux::convert
