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

// Less than a round takes in the link's busier direction, so that it never runs dry.
inline std::uint32_t stagger_of(const Transfer& transfer, const Rank& rank) {
  constexpr double kShareOfRound = 0.4;  // Of its reads and writes together.
  constexpr double kLeastNs = 2000;      // A K80's timer may count whole microseconds.
  constexpr double kMostNs = 100'000;
  if (transfer.is_direct()) return 0;
  const double ranks = transfer.ranks();
  const double others = transfer.others();
  const double packets = ((transfer.sums() ? 3 : 1) * others + 1) * kRoundPackets / ranks;
  const double fullness =
      transfer.shares.starts[rank.count] / (ranks * transfer.run_packets * kPacketValues);
  const double ns = kShareOfRound * packets * fullness * rank.packet_ns * rank.link_sharers;
  return ns < kLeastNs ? 0 : static_cast<std::uint32_t>(std::min(ns, kMostNs));
}

// Not for kTake. `address_of` gives a buffer's first value.
template <typename AddressOf>
Transfer transfer_of(const Exchange& op, const Rank& rank, AddressOf address_of) {
  const auto at = [&](BufferId id) { return id == kNone ? nullptr : address_of(id); };
  Transfer transfer =
      transfer_of(op.kind == ExchangeKind::kSum ? TransferKind::kSum : TransferKind::kGather, rank,
                  op.shares, at(op.part), at(op.whole));
  for (std::size_t i = 0; i < kMaxTerms; ++i) transfer.terms[i] = at(op.terms[i]);
  transfer.stagger_ns = stagger_of(transfer, rank);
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
