#include "kernels/cuda/lower_products.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "kernels/cuda/packing.h"

namespace diemux::kernels::cuda {
namespace {

static_assert(static_cast<int>(Combine::kAdd) == static_cast<int>(Epilogue::kAdd) &&
              static_cast<int>(Combine::kGate) == static_cast<int>(Epilogue::kGate));

// Kepler's limit for a block, less the largest lookup table.
constexpr std::uint32_t kDynamicSharedBytes = 46 << 10;
// Beyond this, shared memory would limit how many warps a multiprocessor holds.
constexpr std::uint32_t kWarpPanelBytes = 4608;
// Columns are shared out until a launch has about this many warps.
constexpr std::uint32_t kWantedWarps = 2048;
// Enough for the largest router and a shared expert's gate.
constexpr std::uint32_t kMostRiderTiles = kRouteMaxExperts / kPackedRows + 1;

struct Product {
  TensorId weight;
  Segment segment;
};

// Matrices of one type, multiplied by one input in one launch.
struct Group {
  Tensor matrix;  // The first.
  std::vector<Segment> segments;
  bool waits_for_gate = false;

  std::uint32_t units() const { return matrix.columns / kUnitWeights; }

  // Numbers the segments' work items, and returns their count.
  std::uint32_t place(Segment (&into)[kMaxSegments], std::uint32_t item_rows) const {
    std::uint32_t items = 0;
    for (Segment& unused : into) unused.first_item = std::numeric_limits<std::uint32_t>::max();
    for (std::size_t i = 0; i < segments.size(); ++i) {
      into[i] = segments[i];
      into[i].first_item = items;
      items += blocks_for(segments[i].rows, item_rows);
    }
    return items;
  }
};

Product product(const Placement& placement, TensorId weight, float* output, Epilogue epilogue) {
  return {weight,
          {.tiles = placement.tiles(weight),
           .output = output,
           .rows = placement.program.tensors[weight].rows,
           .epilogue = epilogue}};
}

// A kGate product needs the one before it. A decode block does both in turn if they are alike;
// otherwise it goes in a later launch.
std::vector<Group> group_by_type(const Placement& placement, RowKind kind,
                                 const std::vector<Product>& products) {
  const auto is_plain = [](const Segment& s) {
    return s.bias == nullptr && s.sigmoid_scale == nullptr;
  };
  std::vector<Group> groups;
  Group* previous = nullptr;
  groups.reserve(products.size());
  for (const Product& next : products) {
    const Tensor& matrix = placement.program.tensors[next.weight];
    const bool is_gated = next.segment.epilogue == Epilogue::kGate;
    if (is_gated && kind == RowKind::kDecode && previous != nullptr &&
        previous->matrix.type == matrix.type) {
      Segment& gate = previous->segments.back();
      if (gate.output == next.segment.output && is_plain(gate) && is_plain(next.segment)) {
        gate.gated_tiles = next.segment.tiles;
        continue;
      }
    }
    const auto found = std::find_if(groups.begin(), groups.end(), [&](const Group& group) {
      return group.matrix.type == matrix.type && group.waits_for_gate == is_gated;
    });
    previous = found != groups.end() ? &*found : &groups.emplace_back(Group{matrix, {}, is_gated});
    previous->segments.push_back(next.segment);
  }
  std::stable_partition(groups.begin(), groups.end(),
                        [](const Group& group) { return !group.waits_for_gate; });
  return groups;
}

// How warps share the columns sets the order of the sums, so it depends on shapes alone: never on
// the batch or the GPU.
std::uint32_t wanted_input_warps(const MatvecArgs& args) {
  const std::uint32_t experts = std::max(args.experts_used, 1U);
  if (args.expert_use == ExpertUse::kSum) return kMatvecMaxWarps / experts;
  const std::uint32_t to_stay_staged = blocks_for(
      blocks_for(args.units, kGroupUnits), kWarpPanelBytes / (4 * kGroupUnits * kStagedUnitFloats));
  const std::uint32_t to_fill = std::bit_floor(kWantedWarps / (args.item_count * experts));
  return std::clamp(std::max(to_fill, to_stay_staged), kMatvecMinWarps, kMatvecMaxWarps);
}

// A decode product's arguments, and the block that they need.
struct Matvec {
  MatvecArgs args;
  std::uint32_t batch;
  std::uint32_t warps;
  std::uint32_t shared_bytes;
};

// `args` gives the inputs; the rest is filled in here. A rider has its carrier's blocks.
Matvec shape_matvec(const Group& group, MatvecArgs args, std::uint32_t batch,
                    const Matvec* carrier = nullptr) {
  args.units = group.units();
  args.expert_bytes = matrix_bytes(group.matrix);
  args.item_count = group.place(args.segments, kPackedRows);
  const bool sums_experts = args.expert_use == ExpertUse::kSum;
  const std::uint32_t groups = blocks_for(args.units, kGroupUnits);
  args.warp_groups =
      carrier != nullptr ? carrier->args.warp_groups : blocks_for(groups, wanted_input_warps(args));
  args.input_warps =
      std::max(blocks_for(groups, args.warp_groups), sums_experts ? 1 : kMatvecMinWarps);
  const std::uint32_t warps =
      std::max((sums_experts ? args.experts_used : 1) * args.input_warps, kMatvecMinWarps);

  const std::uint32_t sums_bytes = 4 * batch * (warps * kWarpLanes + kMatvecMaxWarps);
  const std::uint32_t group_bytes = 4 * batch * kGroupUnits * kStagedUnitFloats;
  const std::uint32_t room = std::min((kDynamicSharedBytes - sums_bytes) / warps, kWarpPanelBytes);
  args.panel_groups =
      args.warp_groups * group_bytes <= room ? args.warp_groups : kMatvecMaxBatch / batch;
  return {args, batch, warps, sums_bytes + warps * args.panel_groups * group_bytes};
}

template <typename Args>
Launch persistent(KernelName kernel, const Matvec& shape, std::uint32_t rows, const Args& args) {
  Launch launch(std::move(kernel), {shape.args.item_count, blocks_for(rows, shape.batch)},
                shape.warps * kWarpLanes, args);
  launch.shared_bytes = shape.shared_bytes;
  launch.is_persistent = true;
  return launch;
}

Launch matvec(const Group& group, const Matvec& shape, std::uint32_t rows) {
  return persistent(weight_kernel("matvec" + std::to_string(shape.batch), group.matrix.type), shape,
                    rows, shape.args);
}

Launch matvec(const Group& group, const MatvecArgs& args, std::uint32_t batch, std::uint32_t rows) {
  return matvec(group, shape_matvec(group, args, batch), rows);
}

bool can_ride(const Group& group) {
  std::uint32_t tiles = 0;
  for (const Segment& segment : group.segments) tiles += blocks_for(segment.rows, kPackedRows);
  return group.matrix.type == QuantType::kF32 && !group.waits_for_gate && tiles <= kMostRiderTiles;
}

std::vector<Launch> decode_groups(std::vector<Group> groups, const MatvecArgs& input,
                                  std::uint32_t rows) {
  const std::uint32_t batch = std::min(rows, kMatvecMaxBatch);
  std::vector<Launch> launches;
  const auto rider = std::find_if(groups.begin(), groups.end(), can_ride);
  if (rider != groups.end() && groups.size() > 1 && !groups[1].waits_for_gate) {
    std::rotate(groups.begin(), rider, rider + 1);
    const Matvec carrying = shape_matvec(groups[1], input, batch);
    const Matvec riding = shape_matvec(groups[0], input, batch, &carrying);
    if (rows == 1) {
      launches.push_back(persistent(weight_kernel("matvec_pair", groups[1].matrix.type), carrying,
                                    rows, MatvecPairArgs{carrying.args, riding.args}));
      launches.back().rider_blocks = riding.args.item_count;
    } else {
      launches = {matvec(groups[0], riding, rows), matvec(groups[1], carrying, rows)};
    }
    groups.erase(groups.begin(), groups.begin() + 2);
  }
  for (const Group& group : groups) launches.push_back(matvec(group, input, batch, rows));
  return launches;
}

// Both tile sizes give the same bits, so the choice may depend on the GPU.
Launch matmul(const Placement& placement, const Group& group, MatmulArgs args, std::uint32_t rows) {
  args.units = group.units();
  args.expert_bytes = matrix_bytes(group.matrix);
  const std::uint32_t items = group.place(args.segments, kMatmulThreads);
  const bool is_wide =
      args.batches == nullptr && rows > kMatmulNarrowRows &&
      4 * items * blocks_for(rows, kMatmulWideRows) >= 3 * placement.multiprocessors;
  return {weight_kernel(is_wide ? "matmul_wide" : "matmul_narrow", group.matrix.type),
          {blocks_for(rows, is_wide ? kMatmulWideRows : kMatmulNarrowRows), items},
          kMatmulThreads,
          args};
}

MatvecArgs decode_input(const Placement& placement, const float* input, TensorId norm,
                        float epsilon) {
  return {.row_count = &placement.scratch<Step>(kStep)->control.row_count,
          .input = input,
          .norm = placement.vector(norm),
          .epsilon = epsilon};
}

// Adds the launch that normalises the input, if it has a norm.
MatmulArgs prefill_input(const Placement& placement, Bucket bucket, BufferId input, TensorId norm,
                         float epsilon, std::vector<Launch>& launches) {
  MatmulArgs args{.step = placement.scratch<Step>(kStep),
                  .input = placement.buffer(input),
                  .choices_per_input = 1};
  if (norm == kNone) return args;
  auto* normed = placement.scratch<float>(kNormed);
  launches.push_back({{"step", "normalise"},
                      {bucket.max_rows},
                      kBlockThreads,
                      NormArgs{args.step, args.input, placement.vector(norm), normed,
                               placement.program.buffer_widths[input], epsilon}});
  args.input = normed;
  return args;
}

}  // namespace

std::vector<Launch> lower_products(const Placement& placement, Bucket bucket,
                                   const Project& project) {
  std::vector<Product> products;
  for (std::uint32_t i = 0; i < project.count; ++i) {
    const Projection& projection = project.projections[i];
    products.push_back(product(placement, projection.weight, placement.buffer(projection.output),
                               static_cast<Epilogue>(projection.combine)));
    products.back().segment.bias = placement.vector(projection.bias);
    products.back().segment.sigmoid_scale = placement.buffer(projection.sigmoid_scale);
  }
  const std::vector<Group> groups = group_by_type(placement, bucket.kind, products);
  if (bucket.kind == RowKind::kDecode) {
    MatvecArgs input =
        decode_input(placement, placement.buffer(project.input), project.norm, project.epsilon);
    if (bucket.max_rows == 1) input.row_count = nullptr;
    return decode_groups(groups, input, bucket.max_rows);
  }
  std::vector<Launch> launches;
  const MatmulArgs input =
      prefill_input(placement, bucket, project.input, project.norm, project.epsilon, launches);
  for (const Group& group : groups) {
    launches.push_back(matmul(placement, group, input, bucket.max_rows));
  }
  return launches;
}

std::vector<Launch> lower_products(const Placement& placement, Bucket bucket,
                                   const Experts& experts) {
  const Tensor& gate = placement.program.tensors[experts.gate];
  const std::uint32_t choices = bucket.max_rows * experts.used;
  float* residual = placement.buffer(kResidual);
  auto* hidden = placement.scratch<float>(kWork);
  const std::vector<Group> first_groups =
      group_by_type(placement, bucket.kind,
                    {product(placement, experts.gate, hidden, Epilogue::kStore),
                     product(placement, experts.up, hidden, Epilogue::kGate)});
  const auto down_into = [&](float* output, Epilogue epilogue) {
    return Group{placement.program.tensors[experts.down],
                 {product(placement, experts.down, output, epilogue).segment}};
  };
  const RouteArgs route{placement.scratch<Step>(kStep),
                        placement.buffer(experts.scores),
                        placement.scratch<Choice>(kChoices),
                        placement.scratch<std::uint32_t>(kSortedChoices),
                        placement.scratch<ExpertBatch>(kExpertBatches),
                        max_expert_batches(choices, gate.experts),
                        gate.experts,
                        experts.used};
  const std::uint32_t route_threads = blocks_for(gate.experts, kWarpLanes) * kWarpLanes;
  std::vector<Launch> launches{
      {{"experts", "choose_experts"}, {bucket.max_rows}, route_threads, route}};

  if (bucket.kind == RowKind::kDecode) {
    const auto chosen = [&](MatvecArgs args, ExpertUse use) {
      args.choices = route.choices;
      args.expert_use = use;
      args.experts_used = experts.used;
      return args;
    };
    const MatvecArgs input = decode_input(placement, residual, experts.norm, experts.epsilon);
    for (const Group& group : first_groups) {
      launches.push_back(matvec(group, chosen(input, ExpertUse::kEach), 1, choices));
    }
    launches.push_back(matvec(down_into(residual, Epilogue::kAdd),
                              chosen(decode_input(placement, hidden, kNone, 0), ExpertUse::kSum), 1,
                              bucket.max_rows));
    return launches;
  }

  launches.push_back({{"experts", "group_by_expert"}, {}, route_threads, route});
  MatmulArgs input =
      prefill_input(placement, bucket, kResidual, experts.norm, experts.epsilon, launches);
  input.batches = route.batches;
  input.sorted_choices = route.sorted_choices;
  input.choices_per_input = experts.used;
  const std::uint32_t batch_rows = route.batch_count * kExpertBatchRows;
  for (const Group& group : first_groups) {
    launches.push_back(matmul(placement, group, input, batch_rows));
  }
  auto* outputs = placement.scratch<float>(kExpertOutputs);
  input.input = hidden;
  input.choices_per_input = 1;
  launches.push_back(matmul(placement, down_into(outputs, Epilogue::kStore), input, batch_rows));
  launches.push_back(
      {{"experts", "sum_experts"},
       {blocks_for(gate.columns, kBlockThreads), bucket.max_rows},
       kBlockThreads,
       SumExpertsArgs{route.step, route.choices, outputs, residual, gate.columns, experts.used}});
  return launches;
}

// Logits always come from the decode kernel, since a prompt mostly wants one row of them.
std::vector<Launch> lower_products(const Placement& placement, Bucket bucket,
                                   const Predict& predict) {
  const Product head =
      product(placement, predict.weight, placement.scratch<float>(kLogits), Epilogue::kStore);
  const Group group{placement.program.tensors[predict.weight], {head.segment}};
  MatvecArgs args =
      decode_input(placement, placement.buffer(kResidual), predict.norm, predict.epsilon);
  args.row_count = &placement.scratch<Step>(kStep)->control.output_count;
  args.input_rows = placement.scratch<std::uint32_t>(kOutputRows);
  if (bucket.kind == RowKind::kDecode) return decode_groups({group}, args, bucket.max_rows);
  return {
      matvec(group, args, 1, std::min(bucket.max_rows, placement.program.capacity.step_outputs))};
}

}  // namespace diemux::kernels::cuda
