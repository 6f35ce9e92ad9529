#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "model/convert/json.h"
#include "model/gguf/metadata.h"

namespace diemux::convert {

using TokenIds = std::unordered_map<std::string, std::uint32_t>;

// Stores tokenizer.json's tokens, padded to `size`, and how it cuts and merges text. `settings` is
// tokenizer_config.json. Refuses a tokenizer that GGUF cannot express.
TokenIds add_vocabulary(const Json& tokenizer, const Json& settings, std::uint32_t size,
                        gguf::Metadata& metadata);

}  // namespace diemux::convert
