#include "kernels/cuda/products.h"

#include <algorithm>

#include "kernels/ops/k80_times.h"

namespace diemux::kernels::cuda {

static_assert(static_cast<int>(Combine::kAdd) == static_cast<int>(Epilogue::kAdd) &&
              static_cast<int>(Combine::kGate) == static_cast<int>(Epilogue::kGate));

Product product(const LoadedProgram& loaded, TensorId weight, float* output, Epilogue epilogue) {
  const Tensor& matrix = loaded.program.tensors[weight];
  return {
      matrix,
      {.tiles = loaded.tiles(weight), .output = output, .rows = matrix.rows, .epilogue = epilogue}};
}

Products products_of(const LoadedProgram& loaded, const Project& project) {
  Products products;
  for (const Projection& projection : std::span(project.projections).first(project.count)) {
    products.push_back(
        product(loaded, projection.weight, loaded.buffer(projection.output),
                is_slice(project) ? Epilogue::kStore : static_cast<Epilogue>(projection.combine)));
    products.back().segment.bias = loaded.vector(projection.bias);
    products.back().segment.sigmoid_scale = loaded.buffer(projection.sigmoid_scale);
  }
  return products;
}

ProductInput input_of(const LoadedProgram& loaded, const Project& project) {
  return {loaded.buffer(project.input) + project.first_column, loaded.vector(project.norm),
          project.epsilon};
}

float* hidden_rows_of(const LoadedProgram& loaded, const Experts& experts) {
  return experts.hidden != kNone ? loaded.buffer(experts.hidden) : loaded.scratch<float>(kWork);
}

bool activates_apart(const Experts& experts) {
  return experts.gate != kNone && !k80::has_plain_activation(experts);
}

Products first_products_of(const LoadedProgram& loaded, const Experts& experts) {
  if (experts.gate == kNone) return {};
  float* hidden = hidden_rows_of(loaded, experts);
  if (activates_apart(experts)) {
    return {product(loaded, experts.gate, hidden, Epilogue::kStore),
            product(loaded, experts.up, loaded.scratch<float>(kExpertOutputs), Epilogue::kStore)};
  }
  return join_gated({product(loaded, experts.gate, hidden, Epilogue::kStore),
                     product(loaded, experts.up, hidden, Epilogue::kGate)});
}

ChoiceArgs choice_of(const LoadedProgram& loaded, const Experts& experts) {
  return {loaded.buffer(experts.scores), loaded.scratch<Choice>(kChoices),
          loaded.program.buffer_widths[experts.scores], experts.used, experts.is_routed};
}

bool is_slice(const Project& project) {
  return project.projections[0].combine == Combine::kSlice;
}

bool only_adds_to(const Project& project, BufferId output) {
  const Projection& first = project.projections[0];
  return project.count == 1 && first.output == output && first.combine == Combine::kAdd;
}

Products join_gated(const Products& products) {
  const auto is_plain = [](const Segment& segment) {
    return segment.bias == nullptr && segment.sigmoid_scale == nullptr;
  };
  Products joined;
  for (const Product& next : products) {
    if (next.segment.epilogue == Epilogue::kGate && !joined.empty()) {
      Product& gate = joined.back();
      if (gate.segment.epilogue == Epilogue::kStore && gate.matrix.type == next.matrix.type &&
          gate.segment.output == next.segment.output && is_plain(gate.segment) &&
          is_plain(next.segment)) {
        gate.segment.gated_tiles = next.segment.tiles;
        continue;
      }
    }
    joined.push_back(next);
  }
  return joined;
}

std::vector<Products> group(const Products& products,
                            bool (*can_share)(const Product&, const Product&)) {
  const auto waits = [](const Product& each) { return each.segment.epilogue == Epilogue::kGate; };
  std::vector<Products> groups;
  for (const Product& next : products) {
    const auto found = std::ranges::find_if(groups, [&](const Products& others) {
      return waits(others[0]) == waits(next) && can_share(others[0], next);
    });
    (found != groups.end() ? *found : groups.emplace_back()).push_back(next);
  }
  std::stable_partition(groups.begin(), groups.end(),
                        [&](const Products& each) { return !waits(each[0]); });
  return groups;
}

}  // namespace diemux::kernels::cuda
