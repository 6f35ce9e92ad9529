#pragma once

#include <string>
#include <vector>

#include "kernels/quant/type.h"
#include "model/layout/layout.h"

namespace diemux::synth {

layout::Shape find_shape(const std::string& name);
void set_layers(layout::Shape& shape, std::uint32_t layers);

// The type of each of `weights`.
std::vector<kernels::QuantType> choose_types(const layout::Shape& shape,
                                             const std::vector<layout::Weight>& weights,
                                             const std::string& quant, bool pure);

// A byte-level BPE tokenizer of `size` tokens, and a ChatML template.
void add_tokenizer(gguf::Metadata& metadata, std::uint32_t size);

}  // namespace diemux::synth
