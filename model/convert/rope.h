#pragma once

#include "model/convert/fields.h"
#include "model/layout/layout.h"

namespace diemux::convert {

// Needs the shape's architecture, context and head size.
void read_rope(const Fields& text, layout::Shape& shape);

}  // namespace diemux::convert
