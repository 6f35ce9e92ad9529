#pragma once

#include "model/convert/json.h"
#include "model/layout/layout.h"

namespace diemux::convert {

// A multimodal model's config.json keeps the language model's settings in a field.
inline Json text_part(const Json& config) {
  return config["text_config"].otherwise(config);
}

// Refuses, by name, any setting that the converted file could not express.
layout::Shape read_config(const Json& config);

}  // namespace diemux::convert
