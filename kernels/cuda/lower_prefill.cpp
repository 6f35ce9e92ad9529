#include "kernels/cuda/lower_prefill.h"

#include "kernels/cuda/lower_rows.h"
#include "kernels/cuda/products.h"
#include "kernels/ops/k80_times.h"
#include "kernels/ops/rounding.h"

namespace diemux::kernels::cuda {
namespace {

// Gives the rows to multiply, after adding the launch that normalises them, if they have a norm.
const float* normalised(const LoadedProgram& loaded, std::uint32_t rows, const ProductInput& input,
                        std::uint32_t width, std::vector<Launch>& launches) {
  if (input.norm == nullptr) return input.rows;
  auto* normed = loaded.scratch<float>(kNormed);
  launches.push_back({{"step", "normalise"},
                      {rows},
                      kBlockThreads,
                      NormArgs{loaded.scratch<StepState>(kStep), input.rows, input.norm, normed,
                               width, input.epsilon}});
  return normed;
}

// The same for any product's input. `matmul` wants whole rows, so a slice gets a copy of its part.
const float* prepared(const LoadedProgram& loaded, std::uint32_t rows, const Project& project,
                      std::vector<Launch>& launches) {
  const ProductInput input = input_of(loaded, project);
  const std::uint32_t width = loaded.program.buffer_widths[project.input];
  const std::uint32_t columns = loaded.program.tensors[project.projections[0].weight].columns;
  if (columns == width) return normalised(loaded, rows, input, width, launches);
  auto* copy = loaded.scratch<float>(kNormed);
  launches.push_back(
      {{"exchange", "take_share"},
       {rows},
       kBlockThreads,
       TakeArgs{loaded.scratch<StepState>(kStep), input.rows, copy, width, columns}});
  return copy;
}

bool can_share_matmul(const Product& a, const Product& b) {
  return a.matrix.type == b.matrix.type && a.segment.epilogue != Epilogue::kAdd &&
         b.segment.epilogue != Epilogue::kAdd;
}

static_assert(k80::kPromptBlockRows == kMatmulThreads &&
              k80::kPromptTiles.back().rows == kMatmulMostRows &&
              k80::kExpertBatchRows == kExpertBatchRows);

// Every tile gives the same bits, so the choice may depend on the GPU.
Launch matmul(const LoadedProgram& loaded, std::uint32_t rows, const Products& products,
              const float* input) {
  MatmulArgs args{
      .step = loaded.scratch<StepState>(kStep), .input = input, .units = products[0].units()};
  if (products[0].segment.epilogue == Epilogue::kAdd) {
    auto* work = loaded.scratch<float>(kWork);
    auto* normed = loaded.scratch<float>(kNormed);
    args.branches[0] = work;
    args.branches[1] = input != normed ? normed : work + branch_floats(rows, products[0].matrix);
  }
  const std::uint32_t items = place(products, args.segments, [](const Product& each) {
    return divide_up(each.matrix.rows, kMatmulThreads / (each.is_gated() ? 2 : 1));
  });
  const std::uint32_t tile_rows = k80::fastest_tile(rows, items, loaded.multiprocessors).rows;
  return {weight_kernel("matmul" + std::to_string(tile_rows), products[0].matrix.type),
          {divide_up(rows, tile_rows), items},
          kMatmulThreads,
          args};
}

// An expert's batches are neighbours in the grid, so that they meet in the L2 cache.
Launch expert_product(const Product& product, const RouteArgs& route, const float* input,
                      std::uint32_t choices_per_input) {
  const std::uint32_t block_tiles = kExpertProductWarps * (product.is_gated() ? 2 : 4);
  return {weight_kernel("expert_product", product.matrix.type),
          {route.batch_count, divide_up(product.tiles(), block_tiles)},
          kExpertProductWarps * kWarpLanes,
          ExpertProductArgs{product.segment, input, route.batches, route.sorted_choices,
                            matrix_bytes(product.matrix), product.units(), choices_per_input}};
}

}  // namespace

std::vector<Launch> lower_prefill(const LoadedProgram& loaded, std::uint32_t rows,
                                  const Project& project) {
  std::vector<Launch> launches;
  const float* input = prepared(loaded, rows, project, launches);
  for (const Products& products :
       group(join_gated(products_of(loaded, project)), can_share_matmul)) {
    launches.push_back(matmul(loaded, rows, products, input));
  }
  return launches;
}

std::vector<Launch> lower_prefill(const LoadedProgram& loaded, std::uint32_t rows,
                                  const Experts& experts) {
  const ChoiceArgs choice = choice_of(loaded, experts);
  const RouteArgs route{loaded.scratch<StepState>(kStep), choice,
                        loaded.scratch<std::uint32_t>(kSortedChoices),
                        loaded.scratch<ExpertBatch>(kExpertBatches),
                        max_expert_batches(rows * choice.used, choice.experts)};
  std::vector<Launch> launches{{{"experts", "choose"}, {rows}, kBlockThreads, route},
                               {{"experts", "group_by_expert"},
                                {},
                                divide_up(choice.experts, kWarpLanes) * kWarpLanes,
                                route}};

  const std::uint32_t width = loaded.program.buffer_widths[experts.output];
  const float* input = normalised(
      loaded, rows, {loaded.buffer(kResidual), loaded.vector(experts.norm), experts.epsilon}, width,
      launches);
  for (const Product& each : first_products_of(loaded, experts)) {
    launches.push_back(expert_product(each, route, input, choice.used));
  }
  if (activates_apart(experts)) launches.push_back(activate_experts(loaded, rows, experts));
  if (experts.down == kNone) return launches;
  auto* outputs = loaded.scratch<float>(kExpertOutputs);
  launches.push_back(expert_product(product(loaded, experts.down, outputs, Epilogue::kStore), route,
                                    hidden_rows_of(loaded, experts), 1));
  launches.push_back({{"experts", "sum_experts"},
                      {divide_up(width, kBlockThreads), rows},
                      kBlockThreads,
                      SumExpertsArgs{route.step, choice, outputs, loaded.buffer(experts.output),
                                     width, experts.combine == Combine::kAdd}});
  if (experts.down_bias != kNone) launches.push_back(add_expert_biases(loaded, rows, experts));
  return launches;
}

std::vector<Launch> lower_prefill(const LoadedProgram& loaded, std::uint32_t rows,
                                  const ProjectHeads& project) {
  const Product heads =
      product(loaded, project.weight, loaded.buffer(project.output), Epilogue::kStore);
  const RouteArgs route{loaded.scratch<StepState>(kStep),
                        {.experts = heads.matrix.experts},
                        loaded.scratch<std::uint32_t>(kSortedChoices),
                        loaded.scratch<ExpertBatch>(kExpertBatches),
                        heads.matrix.experts * divide_up(rows, kExpertBatchRows)};
  return {{{"experts", "group_by_head"},
           {divide_up(route.batch_count, kBlockThreads)},
           kBlockThreads,
           route},
          expert_product(heads, route, loaded.buffer(project.input), 1)};
}

}  // namespace diemux::kernels::cuda
