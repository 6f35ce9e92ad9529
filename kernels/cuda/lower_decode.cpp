#include "kernels/cuda/lower_decode.h"

#include <algorithm>

#include "kernels/cuda/lower_rows.h"
#include "kernels/cuda/matvec_chain.h"
#include "kernels/ops/rounding.h"

namespace diemux::kernels::cuda {
namespace {

const std::uint32_t* row_count_of(const LoadedProgram& loaded) {
  return &loaded.scratch<StepState>(kStep)->control.row_count;
}

bool have_one_type(const Product& a, const Product& b) {
  return a.matrix.type == b.matrix.type;
}

Launch several_rows(const LoadedProgram& loaded, const Products& products,
                    const ProductInput& input, std::uint32_t rows, MatvecRowsArgs args) {
  args.input = input.rows;
  args.norm = input.norm;
  args.epsilon = input.epsilon;
  args.units = products[0].units();
  const std::uint32_t blocks = place(products, args.segments, [](const Product& each) {
    return each.is_gated() ? each.tiles() : divide_up(each.tiles(), 2);
  });
  // Rather than leave multiprocessors idle, smaller batches share the matrix through the L2 cache.
  std::uint32_t batch = rows;
  while (batch > 2 && blocks * (rows / batch) < loaded.multiprocessors) batch /= 2;
  return {weight_kernel("matvec" + std::to_string(batch), products[0].matrix.type),
          {blocks, rows / batch},
          kBlockThreads,
          args};
}

// `mixture` sums the experts with a block for each tile of the residual. Where that would leave
// half of the multiprocessors idle, it is faster for each row to read its own experts.
bool takes_rows_together(const LoadedProgram& loaded) {
  return 2 * divide_up(loaded.program.buffer_widths[kResidual], kPackedRows) >
         loaded.multiprocessors;
}

// Experts that need more than a chain can do. Null for any other operation.
const Experts* ends_chain(const Operation& operation) {
  const auto* experts = std::get_if<Experts>(&operation);
  const bool ends =
      experts != nullptr && (activates_apart(*experts) || experts->down_bias != kNone);
  return ends ? experts : nullptr;
}

// What such experts need after their chain. `second` is an empty one.
void finish_experts(const LoadedProgram& loaded, std::uint32_t rows, Experts experts,
                    MatvecChain second, std::vector<Launch>& launches) {
  if (activates_apart(experts)) {
    launches.push_back(activate_experts(loaded, rows, experts));
    if (experts.down == kNone) return;
    experts.gate = experts.up = kNone;
    second.add(experts, nullptr);
    launches.push_back(second.finish());
  }
  if (experts.down_bias != kNone) launches.push_back(add_expert_biases(loaded, rows, experts));
}

// How many of the first operations `chain` has taken.
std::size_t add_to(MatvecChain& chain, std::span<const Operation> operations) {
  if (operations.empty()) return 0;
  if (const auto* project = std::get_if<Project>(operations.data()))
    return chain.add(*project) ? 1 : 0;
  const auto* experts = std::get_if<Experts>(operations.data());
  if (experts == nullptr) return 0;
  const auto* next = operations.size() > 1 ? std::get_if<Project>(&operations[1]) : nullptr;
  if (next != nullptr && (!only_adds_to(*next, experts->output) || ends_chain(operations[0]))) {
    next = nullptr;
  }
  if (!chain.add(*experts, next)) return 0;
  return next != nullptr ? 2 : 1;
}

// As many of the first operations as are slices of one product.
LoweredProducts lower_slices(const LoadedProgram& loaded, std::uint32_t rows,
                             std::span<const Operation> operations) {
  const BufferId input = std::get<Project>(operations[0]).input;
  const Product first = products_of(loaded, std::get<Project>(operations[0]))[0];
  SlicesArgs args{.row_count = row_count_of(loaded),
                  .rows = first.matrix.rows,
                  .input_units = loaded.program.buffer_widths[input] / kUnitColumns};
  std::uint32_t count = 0;
  for (; count < std::min<std::size_t>(operations.size(), kMaxTerms); ++count) {
    const auto* project = std::get_if<Project>(&operations[count]);
    if (project == nullptr || !is_slice(*project) || project->input != input) break;
    const Product slice = products_of(loaded, *project)[0];
    if (!have_one_type(slice, first) || slice.matrix.rows != args.rows) break;
    args.slices[count] = {slice.segment.tiles, input_of(loaded, *project).rows,
                          slice.segment.output, slice.units()};
  }
  const std::uint32_t batch = rows == 1 ? 1 : kSliceBatchRows;
  return {{{weight_kernel("slices" + std::to_string(batch), first.matrix.type),
            {divide_up(first.tiles(), kSliceWarps), count, divide_up(rows, batch)},
            kSliceWarps * kWarpLanes,
            args}},
          count};
}

}  // namespace

LoweredProducts lower_decode(const LoadedProgram& loaded, Bucket bucket,
                             std::span<const Operation> operations) {
  const std::uint32_t rows = bucket.max_rows;
  if (const auto* first = std::get_if<Project>(operations.data()); first && is_slice(*first)) {
    return lower_slices(loaded, rows, operations);
  }
  // Several rows chain their experts with the router and the shared expert, which are too small to
  // repay launches of their own.
  const auto first_two = operations.first(std::min<std::size_t>(operations.size(), 2));
  const auto experts = std::ranges::find_if(
      first_two, [](const Operation& each) { return std::holds_alternative<Experts>(each); });
  if (rows == 1 || experts != first_two.end()) {
    const std::size_t most = rows == 1 ? operations.size() : experts - first_two.begin() + 1;
    const std::uint32_t together = takes_rows_together(loaded) ? rows : 1;
    // One row's launches do not wait to read the step, unless it may have been dismissed.
    const bool is_certain = rows == 1 && bucket.phase == Phase::kModel;
    const MatvecChain empty(
        loaded, {.row_count = is_certain ? nullptr : row_count_of(loaded), .most_rows = together},
        rows / together);
    MatvecChain chain = empty;
    std::size_t count = 0;
    const Experts* unfinished = nullptr;
    for (std::size_t taken = 1; taken > 0 && count < most && unfinished == nullptr;
         count += taken) {
      taken = add_to(chain, operations.subspan(count));
      if (taken > 0) unfinished = ends_chain(operations[count]);
    }
    LoweredProducts lowered{{chain.finish()}, count};
    if (unfinished != nullptr) finish_experts(loaded, rows, *unfinished, empty, lowered.launches);
    return lowered;
  }
  const auto& project = std::get<Project>(operations[0]);
  LoweredProducts lowered{.operation_count = 1};
  for (const Products& products : group(join_gated(products_of(loaded, project)), have_one_type)) {
    lowered.launches.push_back(several_rows(loaded, products, input_of(loaded, project), rows,
                                            {.row_count = row_count_of(loaded)}));
  }
  return lowered;
}

Launch lower_head(const LoadedProgram& loaded, Bucket bucket, const Predict& predict,
                  float* logits) {
  const Product head = product(loaded, predict.weight, logits, Epilogue::kStore);
  const ProductInput input{loaded.buffer(kResidual), loaded.vector(predict.norm), predict.epsilon};
  const std::uint32_t* count = &loaded.scratch<StepState>(kStep)->control.output_count;
  const auto* rows = loaded.scratch<std::uint32_t>(kOutputRows);
  if (bucket.kind == RowKind::kDecode && bucket.max_rows > 1) {
    return several_rows(loaded, {head}, input, bucket.max_rows,
                        {.row_count = count, .input_rows = rows});
  }
  // Each row may take the whole GPU, since most of them are not wanted.
  MatvecChain one_row(loaded, {.row_count = count, .input_rows = rows, .most_rows = 1}, 1);
  one_row.add_link({head}, input);
  Launch launch = one_row.finish();
  launch.grid.y = std::min(bucket.max_rows, loaded.program.capacity.step_outputs);
  return launch;
}

}  // namespace diemux::kernels::cuda
