#pragma once

#include "kernels/ops/sampling.h"
#include "model/gguf/metadata.h"

namespace diemux::arch {

// The temperature, top_p, top_k and min_p that a model's makers put in its general.sampling keys.
// They are only advice, so one that is missing or out of range is neutral: temperature 1, no cut.
kernels::Sampling recommended_sampling(const gguf::Metadata& metadata);

}  // namespace diemux::arch
