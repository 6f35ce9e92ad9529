#include "kernels/cuda/lower_rows.h"

#include <algorithm>

#include "kernels/cuda/products.h"
#include "kernels/cuda/row_arguments.h"
#include "kernels/ops/rounding.h"

namespace diemux::kernels::cuda {
namespace {

const StepState* step_of(const LoadedProgram& loaded) {
  return loaded.scratch<StepState>(kStep);
}

Grid thread_for_each(std::uint32_t width, std::uint32_t rows, std::uint32_t depth = 1) {
  return {divide_up(width, kBlockThreads), rows, depth};
}

std::uint32_t whole_warps(std::uint32_t threads) {
  return divide_up(threads, kWarpLanes) * kWarpLanes;
}

}  // namespace

Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const Route& route) {
  const std::uint32_t experts = loaded.program.buffer_widths[route.scores];
  return {{"experts", "weigh_experts"},
          {rows},
          whole_warps(experts),
          WeighExpertsArgs{step_of(loaded), loaded.buffer(route.scores), loaded.vector(route.bias),
                           loaded.vector(route.scales), route.gating, experts, route.used,
                           route.factor}};
}

Launch lower_rescales(const LoadedProgram& loaded, std::uint32_t rows,
                      std::span<const Operation>& operations) {
  const std::vector<std::uint32_t>& widths = loaded.program.buffer_widths;
  const auto& first = std::get<Rescale>(operations[0]);
  RescaleArgs args{.step = step_of(loaded), .size = widths[first.input] / first.groups};
  for (const Operation& operation :
       operations.first(std::min<std::size_t>(operations.size(), kMostRescalings))) {
    const auto* op = std::get_if<Rescale>(&operation);
    if (op == nullptr || op->groups != first.groups || widths[op->input] != widths[first.input])
      break;
    args.rescalings[args.count++] = {loaded.buffer(op->input),
                                     loaded.buffer(op->output),
                                     loaded.vector(op->weight),
                                     loaded.vector(op->bias),
                                     loaded.buffer(op->addend),
                                     loaded.vector(op->scale),
                                     op->norm,
                                     op->epsilon,
                                     op->factor};
  }
  operations = operations.first(args.count);
  return {{"rows", "rescale"},
          {first.groups, rows},
          std::min(whole_warps(args.size), kMostRescaleThreads),
          args};
}

Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const Activate& activate) {
  const std::vector<std::uint32_t>& widths = loaded.program.buffer_widths;
  ActivateArgs args{.step = step_of(loaded),
                    .gate = loaded.buffer(activate.gate),
                    .activation = activate.activation,
                    .width = widths[activate.gate]};
  if (activate.up != kNone) {
    args.up = loaded.buffer(activate.up) + activate.up_start;
    args.up_width = widths[activate.up];
  }
  return {{"rows", "activate_rows"}, thread_for_each(args.width, rows), kBlockThreads, args};
}

Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const AddPlace& place) {
  const std::uint32_t width = loaded.program.buffer_widths[kResidual];
  return {{"rows", "add_place"},
          thread_for_each(width, rows),
          kBlockThreads,
          AddPlaceArgs{step_of(loaded), loaded.scratch<Row>(kRows), loaded.buffer(kResidual),
                       loaded.vector(place.positions), loaded.vector(place.types), width,
                       place.separator}};
}

Launch cap_logits(const LoadedProgram& loaded, std::uint32_t rows, const Predict& predict,
                  float* logits) {
  const std::uint32_t width = loaded.program.tensors[predict.weight].rows;
  return {{"rows", "cap_logits"},
          thread_for_each(width, std::min(rows, loaded.program.capacity.step_outputs)),
          kBlockThreads,
          CapArgs{step_of(loaded), logits, width, predict.cap}};
}

Launch activate_experts(const LoadedProgram& loaded, std::uint32_t rows, const Experts& experts) {
  const std::uint32_t width = loaded.program.tensors[experts.gate].rows;
  return {{"experts", "activate_experts"},
          thread_for_each(width, rows, experts.used),
          kBlockThreads,
          ActivateExpertsArgs{
              step_of(loaded), choice_of(loaded, experts), hidden_rows_of(loaded, experts),
              loaded.scratch<float>(kExpertOutputs), loaded.vector(experts.gate_bias),
              loaded.vector(experts.up_bias), experts.activation, width}};
}

Launch add_expert_biases(const LoadedProgram& loaded, std::uint32_t rows, const Experts& experts) {
  const std::uint32_t width = loaded.program.buffer_widths[experts.output];
  return {{"experts", "add_expert_biases"},
          thread_for_each(width, rows),
          kBlockThreads,
          ExpertBiasArgs{step_of(loaded), choice_of(loaded, experts),
                         loaded.vector(experts.down_bias), loaded.buffer(experts.output), width}};
}

}  // namespace diemux::kernels::cuda
