#include "kernels/cuda/lower_exchange.h"

#include <algorithm>

#include "kernels/ops/transfers.h"

namespace diemux::kernels::cuda {
namespace {

std::uint32_t most_outputs(const LoadedProgram& loaded, Bucket bucket) {
  return std::min(bucket.max_rows, loaded.program.capacity.step_outputs);
}

Launch launch_of(const LoadedProgram& loaded, Bucket bucket, const Transfer& transfer,
                 TransferRows rows, std::uint32_t most_rows) {
  const RingLayout& layout = loaded.ring.layout;
  return {
      {"exchange", "exchange"},
      {std::min(transfer.rounds(most_rows), kChannels)},
      kBlockThreads,
      ExchangeArgs{
          .transfer = transfer,
          .rows = rows,
          .patience_ms = loaded.program.rank.patience_ms.at(static_cast<std::size_t>(bucket.kind)),
          .step = loaded.scratch<StepState>(kStep),
          .state = loaded.scratch<ExchangeState>(kExchange),
          .outboxes = loaded.outboxes,
          .void_until = &void_until(reinterpret_cast<std::byte*>(loaded.ring.base), layout),
          .first_marks = loaded.ring.base + layout.marks + loaded.first_die * sizeof(StageMark),
          .mailbox_bytes = layout.mailbox_bytes,
          .depth = layout.depth}};
}

}  // namespace

Launch lower_exchange(const LoadedProgram& loaded, Bucket bucket, const Exchange& exchange) {
  const Program& program = loaded.program;
  if (exchange.kind == ExchangeKind::kTake) {
    return {{"exchange", "take_share"},
            {bucket.max_rows},
            kBlockThreads,
            TakeArgs{loaded.scratch<StepState>(kStep),
                     loaded.buffer(exchange.whole) + exchange.shares.starts[program.rank.index],
                     loaded.buffer(exchange.part), program.buffer_widths[exchange.whole],
                     program.buffer_widths[exchange.part]}};
  }
  Transfer transfer =
      transfer_of(exchange, program.rank, [&](BufferId id) { return loaded.buffer(id); });
  // As matmul.cuh does.
  if (exchange.kind == ExchangeKind::kSum && bucket.kind == RowKind::kPrefill) {
    transfer.kind = TransferKind::kSumByHalves;
  }
  return launch_of(loaded, bucket, transfer, TransferRows::kRows, bucket.max_rows);
}

std::vector<Launch> collect_logits(const LoadedProgram& loaded, Bucket bucket,
                                   const Predict& predict, float* logits) {
  const Rank& rank = loaded.program.rank;
  const std::uint32_t outputs = most_outputs(loaded, bucket);
  Transfer transfer = transfer_of(TransferKind::kCollect, rank, predict.shares, logits,
                                  loaded.scratch<float>(kLogits));
  std::vector<Launch> launches;
  if (!rank.is_last()) {
    auto* floors = loaded.scratch<float>(kFloors);
    transfer.floors = floors;
    launches.push_back({{"exchange", "find_floors"},
                        {outputs},
                        kBlockThreads,
                        FloorArgs{loaded.scratch<StepState>(kStep), loaded.scratch<Row>(kRows),
                                  loaded.scratch<std::uint32_t>(kOutputRows), logits, floors,
                                  loaded.program.tensors[predict.weight].rows}});
  }
  launches.push_back(launch_of(loaded, bucket, transfer, TransferRows::kOutputs, outputs));
  return launches;
}

Launch share_predictions(const LoadedProgram& loaded, Bucket bucket) {
  const std::uint32_t most =
      bucket.phase == Phase::kPass ? kMaxDecodeRows + kMaxDrafts : most_outputs(loaded, bucket);
  return launch_of(
      loaded, bucket,
      transfer_of_predictions(loaded.program.rank, loaded.scratch<Prediction>(kPredictions)),
      TransferRows::kPredictions, most);
}

}  // namespace diemux::kernels::cuda
