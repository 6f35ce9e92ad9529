#pragma once

// The launches in which a stage's ranks meet.

#include <vector>

#include "kernels/cuda/lower.h"

namespace diemux::kernels::cuda {

Launch lower_exchange(const LoadedProgram& loaded, Bucket bucket, const Exchange& exchange);
// Brings every rank's `logits` to the last one's kLogits.
std::vector<Launch> collect_logits(const LoadedProgram& loaded, Bucket bucket,
                                   const Predict& predict, float* logits);
Launch share_predictions(const LoadedProgram& loaded, Bucket bucket);

}  // namespace diemux::kernels::cuda
