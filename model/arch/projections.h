#pragma once

// What all parts of a layer begin and end with. Any projection takes a bias if the file has one.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/arch/builder.h"

namespace diemux::arch {

// A projection by the name of its tensors, without ".weight" or ".bias".
struct Into {
  std::string name;
  kernels::BufferId output;
  kernels::Combine combine = kernels::Combine::kStore;
  kernels::BufferId sigmoid_scale = kernels::kNone;
  std::optional<RowChoice> rows;  // Of a fused matrix.
};

Into from_fused(std::string name, RowChoice rows, kernels::BufferId output);

void project(Builder& builder, std::string label, kernels::BufferId input, kernels::TensorId norm,
             const std::vector<Into>& targets);

// As wide as the residual, and named without ".weight". kNone if the name is empty.
kernels::TensorId norm_of(Builder& builder, std::string_view name);

// Starts a part, and gives the norm of its input.
kernels::TensorId begin_part(Builder& builder, std::string_view norm);

// Into a new buffer, as wide as the residual.
kernels::BufferId project_out(Builder& builder, const std::string& name, kernels::BufferId input);

// residual += the projection, through a norm if one is named.
void end_part(Builder& builder, const std::string& name, kernels::BufferId input,
              std::string_view post_norm = {});

// residual = (residual + N(input, norm)) * scale
void add_normed(Builder& builder, kernels::BufferId input, std::string_view norm,
                kernels::TensorId scale = kernels::kNone);

// output = N(input, norm) + addend
kernels::Rescale normed(Builder& builder, kernels::BufferId input, std::string_view norm,
                        kernels::BufferId output, kernels::BufferId addend = kernels::kNone);

}  // namespace diemux::arch
