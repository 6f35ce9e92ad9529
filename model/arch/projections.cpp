#include "model/arch/projections.h"

namespace diemux::arch {

using kernels::BufferId;
using kernels::kNone;
using kernels::kResidual;
using kernels::TensorId;

Into from_fused(std::string name, RowChoice rows, BufferId output) {
  return {.name = std::move(name), .output = output, .rows = std::move(rows)};
}

void project(Builder& builder, std::string label, BufferId input, TensorId norm,
             const std::vector<Into>& targets) {
  kernels::Project op{.input = input, .norm = norm, .epsilon = builder.epsilon()};
  for (const Into& into : targets) {
    const std::uint32_t columns = builder.width_of(input);
    const std::uint32_t rows = builder.width_of(into.output);
    const std::string weight = into.name + ".weight";
    op.projections.at(op.count++) = {
        .weight = into.rows ? builder.some_rows(weight, columns, *into.rows)
                            : builder.matrix(weight, columns, rows),
        .output = into.output,
        .combine = into.combine,
        .bias = into.rows ? kNone : builder.optional_vector(into.name + ".bias", rows),
        .sigmoid_scale = into.sigmoid_scale};
  }
  builder.emit(std::move(label), op);
}

TensorId norm_of(Builder& builder, std::string_view name) {
  return name.empty() ? kNone : builder.vector(std::string(name) + ".weight", {builder.width()});
}

TensorId begin_part(Builder& builder, std::string_view norm) {
  builder.release_buffers();
  return norm_of(builder, norm);
}

BufferId project_out(Builder& builder, const std::string& name, BufferId input) {
  const BufferId output = builder.buffer(builder.width());
  project(builder, name, input, kNone, {{name, output}});
  return output;
}

void end_part(Builder& builder, const std::string& name, BufferId input,
              std::string_view post_norm) {
  if (!post_norm.empty()) return add_normed(builder, project_out(builder, name, input), post_norm);
  project(builder, name, input, kNone, {{name, kResidual, kernels::Combine::kAdd}});
}

void add_normed(Builder& builder, BufferId input, std::string_view norm, TensorId scale) {
  kernels::Rescale op = normed(builder, input, norm, kResidual, kResidual);
  op.scale = scale;
  builder.emit("norm", op);
}

kernels::Rescale normed(Builder& builder, BufferId input, std::string_view norm, BufferId output,
                        BufferId addend) {
  return {.input = input,
          .output = output,
          .norm = kernels::NormKind::kRms,
          .epsilon = builder.epsilon(),
          .weight = norm_of(builder, norm),
          .addend = addend};
}

}  // namespace diemux::arch
