#pragma once

// The kinds of checkpoint that convert, and the settings that only some of them have.

#include <string_view>

#include "model/convert/fields.h"
#include "model/layout/layout.h"

namespace diemux::convert {

struct Family {
  std::string_view architecture;
  std::string_view defaults;  // transformers', as JSON, where they differ from Shape's.
  // Adds to a shape that has its layers, widths and heads.
  void (*read)(const Fields& text, layout::Shape& shape);
};

// Refuses a model_type that does not convert.
Family family_of(const Json& config);

}  // namespace diemux::convert
