#pragma once

#include <vector>

#include "model/convert/json.h"
#include "model/layout/layout.h"

namespace diemux::convert {

struct Config {
  layout::Shape shape;
  std::vector<float> rope_factors;  // What divides each frequency. Empty if nothing does.
};

// A multimodal model's config.json keeps the language model's settings in a field.
inline Json text_part(const Json& config) {
  return config["text_config"].otherwise(config);
}

// Refuses, by name, any setting that the converted file could not express.
Config read_config(const Json& config);

}  // namespace diemux::convert
