#pragma once

// A program's exchanges, in the terms of exchange.h.

#include <algorithm>
#include <bit>

#include "kernels/ops/program.h"

namespace diemux::kernels {

inline Transfer transfer_of(TransferKind kind, const Rank& rank, const Shares& shares,
                            float* part = nullptr, float* whole = nullptr) {
  std::uint32_t longest = 1;
  for (std::uint32_t i = 0; i < rank.count; ++i) {
    longest = std::max(longest, shares.starts[i + 1] - shares.starts[i]);
  }
  return {.kind = kind,
          .rank = rank.index,
          .rank_bits = static_cast<std::uint32_t>(std::countr_zero(rank.count)),
          .has_peer = rank.has_peer,
          .run_packets = (longest + kPacketValues - 1) / kPacketValues,
          .shares = shares,
          .part = part,
          .whole = whole};
}

// Not for kTake. `address_of` gives a buffer's first value.
template <typename AddressOf>
Transfer transfer_of(const Exchange& op, const Rank& rank, AddressOf address_of) {
  const auto at = [&](BufferId id) { return id == kNone ? nullptr : address_of(id); };
  Transfer transfer =
      transfer_of(op.kind == ExchangeKind::kSum ? TransferKind::kSum : TransferKind::kGather, rank,
                  op.shares, at(op.part), at(op.whole));
  for (std::size_t i = 0; i < kMaxTerms; ++i) transfer.terms[i] = at(op.terms[i]);
  return transfer;
}

// From the last rank to the others, a row for each.
inline Transfer transfer_of_predictions(const Rank& rank, Prediction* predictions) {
  Shares shares{.repeats = 1};
  shares.starts[rank.count] = sizeof(Prediction) / sizeof(float);
  auto* words = reinterpret_cast<float*>(predictions);
  return transfer_of(TransferKind::kGather, rank, shares, words, words);
}

}  // namespace diemux::kernels
