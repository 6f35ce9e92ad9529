#pragma once

// How the ranks of a stage pass values to each other, within a step and without the host's help.
//
// Values travel in packets that prove themselves: a tag says that a packet is the one awaited, and
// a checksum that all of it has arrived. An exchange is a number of rounds of eight packets, dealt
// out to channels that run side by side. In every round each rank hears from all others, so a
// channel needs only two sets of packets, however large the exchange is.
//
// A rank writes to its outbox in host memory. Where the two dies of a card can write to each
// other's inbox, they add up what they send and share out what they fetch, which halves the
// traffic on their link.

#include <cstdint>

#include "kernels/ops/step.h"

namespace diemux::kernels {

inline constexpr std::uint32_t kMaxRanks = 8;
inline constexpr std::uint32_t kChannels = 32;
inline constexpr std::uint32_t kRoundPackets = kMaxRanks;
inline constexpr std::uint32_t kPacketValues = 126;
// The slices of a sum that one of two ranks has.
inline constexpr std::uint32_t kMaxTerms = 4;
// A packet whose checksum stays wrong for this long is not on its way, but damaged.
inline constexpr std::uint32_t kTornPacketMs = 250;

// A row is `repeats` runs of equal length, and rank r has [starts[r], starts[r + 1]) of each.
struct Shares {
  std::uint32_t starts[kMaxRanks + 1];
  std::uint32_t repeats;
};

struct alignas(64) Packet {
  std::uint32_t tag;
  std::uint32_t checksum;
  std::uint32_t values[kPacketValues];
};
// In a tag: the values were left out, since none of them can matter.
inline constexpr std::uint32_t kOmitted = 1;

struct Postbox {
  // Two sets for even steps and two for odd ones, since a step that fails leaves its ranks at
  // different rounds.
  Packet packets[kChannels][4][kRoundPackets];
};

// One round of a channel, which counts its rounds from the start of each step.
struct Round {
  std::uint32_t step;
  std::uint32_t channel;
  std::uint32_t count;

  DIEMUX_PORTABLE Packet& packet(Postbox* box, std::uint32_t seat) const {
    return box->packets[channel][step % 2 * 2 + count % 2][seat];
  }
  // Never zero, which fresh memory holds.
  DIEMUX_PORTABLE std::uint32_t tag() const {
    return checksum_term(control_key(step), count, 0) << 2 | 2;
  }
  DIEMUX_PORTABLE std::uint32_t key(std::uint32_t seat, std::uint32_t sent_tag) const {
    return checksum_term(step, count, (channel * kRoundPackets + seat) * 2 + sent_tag % 2);
  }
  // What a checksum starts from, so that it means something without values too.
  DIEMUX_PORTABLE std::uint32_t seal(std::uint32_t seat, std::uint32_t sent_tag) const {
    return checksum_term(key(seat, sent_tag), kPacketValues, 0);
  }
};

struct Postboxes {
  Postbox* outboxes;  // One for each rank.
  Postbox* inbox;     // This and the next are needed only with a peer.
  Postbox* peers_inbox;
};

enum class TransferKind : std::uint32_t {
  kGather,       // whole = every rank's part
  kSum,          // whole += all ranks' terms, added as in order.h; part = its share of that
  kSumByHalves,  // The same, but the tree's two halves are added to `whole` in turn.
  kCollect,      // kGather, for the last rank alone.
};

struct Transfer {
  TransferKind kind;
  std::uint32_t rank;
  std::uint32_t rank_bits;  // There are 1 << rank_bits.
  std::uint32_t has_peer;   // Rank ^ 1 is on the same card, and can be written to.
  std::uint32_t run_packets;
  // Between the starts of one channel and the next, on a GPU. A read queues behind all of a card's
  // earlier writes, so channels that start together use only one direction of a slow link at a
  // time.
  std::uint32_t stagger_ns;
  Shares shares;
  float* part;
  float* whole;
  const float* terms[kMaxTerms];  // Laid out like `whole`, or null.
  // For kCollect, one for each row: a packet of finite values that are all lower arrives as
  // kOmittedValue.
  const float* floors;

  DIEMUX_PORTABLE std::uint32_t ranks() const { return 1U << rank_bits; }
  DIEMUX_PORTABLE bool sums() const {
    return kind == TransferKind::kSum || kind == TransferKind::kSumByHalves;
  }
  // Whether a card's two ranks share out the work on their link.
  DIEMUX_PORTABLE bool relays() const {
    return has_peer != 0 && rank_bits > 1 && kind != TransferKind::kCollect;
  }
  // The ranks that this one hears over the link. Peers that relay hear half of them each.
  DIEMUX_PORTABLE std::uint32_t others() const { return (relays() ? ranks() / 2 : ranks()) - 1; }
  // Two ranks on one card need no host memory at all.
  DIEMUX_PORTABLE bool is_direct() const { return has_peer != 0 && rank_bits == 1; }
  // Even without rows, so that no rank gets more than a step ahead.
  DIEMUX_PORTABLE std::uint32_t rounds(std::uint32_t rows) const {
    const std::uint32_t packets = (rows * shares.repeats * run_packets) << rank_bits;
    return packets == 0 ? 1 : (packets + kRoundPackets - 1) / kRoundPackets;
  }
};
inline constexpr float kOmittedValue = -0x1.FFFFFEp127F;

// Reading a packet whole at the first look saves a trip over the link if it is there, and wastes
// the link if it is not.
enum class Outlook : std::uint8_t { kLikelyThere, kUnlikely };

// In their order. Those before kPublish are only for sums.
enum RoundStage : std::uint8_t {
  kAddOwnTerms,
  kAddPeersTerms,
  kScatter,
  kReceiveTerm,
  kPublish,
  kFetch,
  kTakeFromPeer,
  kRoundStages,
};

// Takes one of a round's packets through the stages of its way. All eight finish a stage before
// any starts the next, and none goes on once one has failed. A Carrier moves the values:
//
//   Values load(const float*, length)                    zero beyond `length`; Values can be added
//   void store(float*, Values, length)
//   void send(Postbox*, seat, Values, length, floor)     floor may be null
//   Values receive(Postbox*, seat, length, Outlook)      waits; a length of 0 reads only the tag
//   Values& term(seat)                                   shared by the round's eight
template <typename Carrier>
class Courier {
 public:
  using Values = typename Carrier::Values;

  DIEMUX_PORTABLE Courier(const Transfer& transfer, const Postboxes& boxes, std::uint32_t rows,
                          std::uint32_t round, std::uint32_t seat)
      : transfer_(transfer), boxes_(boxes), seat_(seat), owner_(seat & (transfer.ranks() - 1)) {
    const std::uint32_t packet = (round * kRoundPackets + seat) >> transfer.rank_bits;
    run_ = packet / transfer.run_packets;
    first_ = (packet - run_ * transfer.run_packets) * kPacketValues;
    has_run_ = run_ < rows * transfer.shares.repeats;
    is_idle_ = !has_run_ && packet > 0;
    length_ = length_for(owner_);
    // In later rounds the channels have drifted apart.
    outlook_ = round < kChannels ? Outlook::kLikelyThere : Outlook::kUnlikely;
  }

  DIEMUX_PORTABLE static bool has_stage(const Transfer& transfer, std::uint32_t stage) {
    const bool needs_peer = stage == kAddPeersTerms || stage == kTakeFromPeer;
    return (stage >= kPublish || transfer.sums()) && (!needs_peer || transfer.relays());
  }

  DIEMUX_PORTABLE void run_stage(std::uint32_t stage, Carrier& carrier) {
    if (is_idle_) return;
    if (stage == kAddOwnTerms) add_own_terms(carrier);
    if (stage == kAddPeersTerms) add_peers_terms(carrier);
    if (stage == kScatter) scatter(carrier);
    if (stage == kReceiveTerm) receive_term(carrier);
    if (stage == kPublish) publish(carrier);
    if (stage == kFetch) fetch(carrier);
    if (stage == kTakeFromPeer) take_from_peer(carrier);
  }

 private:
  // Whether the peer looks after this packet on the link.
  DIEMUX_PORTABLE bool is_peers() const {
    return transfer_.relays() && ((owner_ ^ transfer_.rank) & 1) != 0;
  }
  DIEMUX_PORTABLE bool is_own() const { return owner_ == transfer_.rank; }
  DIEMUX_PORTABLE Postbox* outbox() const {
    return transfer_.is_direct() ? boxes_.peers_inbox : boxes_.outboxes + transfer_.rank;
  }
  DIEMUX_PORTABLE Postbox* owners_box() const {
    return transfer_.is_direct() ? boxes_.inbox : boxes_.outboxes + owner_;
  }

  DIEMUX_PORTABLE std::uint32_t share_of(std::uint32_t rank) const {
    return transfer_.shares.starts[rank + 1] - transfer_.shares.starts[rank];
  }
  DIEMUX_PORTABLE std::uint32_t length_for(std::uint32_t rank) const {
    const std::uint32_t left = has_run_ && share_of(rank) > first_ ? share_of(rank) - first_ : 0;
    return left < kPacketValues ? left : kPacketValues;
  }
  DIEMUX_PORTABLE std::uint64_t in_whole() const {
    return std::uint64_t{run_} * transfer_.shares.starts[transfer_.ranks()] +
           (transfer_.shares.starts[owner_] + first_);
  }
  DIEMUX_PORTABLE std::uint64_t in_part() const {
    return std::uint64_t{run_} * share_of(owner_) + first_;
  }

  DIEMUX_PORTABLE void add_own_terms(Carrier& carrier) {
    const auto term = [&](const float* from) {
      return from != nullptr ? carrier.load(from + in_whole(), length_) : Values{};
    };
    values_ = (term(transfer_.terms[0]) + term(transfer_.terms[1])) +
              (term(transfer_.terms[2]) + term(transfer_.terms[3]));
    if (is_peers()) carrier.send(boxes_.peers_inbox, seat_, values_, length_, nullptr);
  }

  DIEMUX_PORTABLE void add_peers_terms(Carrier& carrier) {
    if (!is_peers()) values_ = values_ + carrier.receive(boxes_.inbox, seat_, length_, outlook_);
  }

  DIEMUX_PORTABLE void scatter(Carrier& carrier) {
    if (!is_peers() && !is_own()) carrier.send(outbox(), seat_, values_, length_, nullptr);
  }

  // Here the seat stands for the rank that sends, and not for the one that owns.
  DIEMUX_PORTABLE void receive_term(Carrier& carrier) {
    if (is_peers()) values_ = Values{};
    if (!is_peers() && !is_own()) {
      values_ = carrier.receive(owners_box(), seat_ - owner_ + transfer_.rank,
                                length_for(transfer_.rank), outlook_);
    }
    carrier.term(seat_) = values_;
  }

  DIEMUX_PORTABLE Values half_of_tree(Carrier& carrier, std::uint32_t half) const {
    const std::uint32_t count = transfer_.ranks() / 2;
    const auto term = [&](std::uint32_t i) {
      return i < count ? carrier.term(seat_ - owner_ + half * count + i) : Values{};
    };
    return (term(0) + term(1)) + (term(2) + term(3));
  }

  DIEMUX_PORTABLE void publish(Carrier& carrier) {
    if (!is_own()) return;
    if (transfer_.sums()) {
      const Values before = carrier.load(transfer_.whole + in_whole(), length_);
      const Values first = half_of_tree(carrier, 0);
      const Values second = half_of_tree(carrier, 1);
      values_ = transfer_.kind == TransferKind::kSum ? before + (first + second)
                                                     : (before + first) + second;
      carrier.store(transfer_.part + in_part(), values_, length_);
    } else {
      values_ = carrier.load(transfer_.part + in_part(), length_);
    }
    const bool has_floor = transfer_.floors != nullptr && has_run_;
    carrier.send(outbox(), seat_, values_, is_wanted_by_others() ? length_ : 0,
                 has_floor ? transfer_.floors + run_ : nullptr);
  }

  DIEMUX_PORTABLE bool is_last_rank(std::uint32_t rank) const {
    return rank + 1 == transfer_.ranks();
  }
  DIEMUX_PORTABLE bool is_wanted_by_others() const {
    return transfer_.kind != TransferKind::kCollect || !is_last_rank(owner_);
  }

  DIEMUX_PORTABLE void fetch(Carrier& carrier) {
    if (is_peers()) return;
    const bool keeps = transfer_.kind != TransferKind::kCollect || is_last_rank(transfer_.rank);
    // Logits are mostly left out, and sums must first wait their turn on a busy link.
    const bool is_likely = transfer_.kind == TransferKind::kGather || transfer_.relays();
    if (!is_own()) {
      values_ = carrier.receive(owners_box(), seat_, keeps ? length_ : 0,
                                is_likely ? outlook_ : Outlook::kUnlikely);
    }
    if (transfer_.relays()) carrier.send(boxes_.peers_inbox, seat_, values_, length_, nullptr);
    if (keeps) carrier.store(transfer_.whole + in_whole(), values_, length_);
  }

  DIEMUX_PORTABLE void take_from_peer(Carrier& carrier) {
    if (!is_peers()) return;
    carrier.store(transfer_.whole + in_whole(),
                  carrier.receive(boxes_.inbox, seat_, length_, outlook_), length_);
  }

  const Transfer& transfer_;
  const Postboxes& boxes_;
  std::uint32_t seat_;
  std::uint32_t owner_;
  std::uint32_t run_;
  std::uint32_t first_;  // Within the owner's share of the run.
  std::uint32_t length_;
  bool has_run_;
  bool is_idle_;
  Outlook outlook_;
  Values values_{};
};

// Whether to stop waiting for a packet. A rank that has finished the step well sends nothing more,
// but its last packet may still be on its way, so only a mark of failure counts.
DIEMUX_PORTABLE bool is_hopeless(std::uint32_t step, std::uint32_t void_until,
                                 bool has_a_rank_failed) {
  constexpr std::uint32_t kMoreThanAreInFlight = 1024;
  return void_until - step < kMoreThanAreInFlight || has_a_rank_failed;
}

// ---- Logits that need not travel

inline constexpr std::uint32_t kFloorGroups = 256;

DIEMUX_PORTABLE bool needs_every_logit(const Sampling& sampling, const FilterSizes& filter) {
  return sampling.wants_logprob != 0 || sampling.wants_logits != 0 || filter.adjustment_count > 0 ||
         filter.has_mask != 0;
}

// By its bits: a comparison of floats becomes FCMP, whose condition nvdisasm does not print, so
// kepler-sim could not check it.
DIEMUX_PORTABLE bool is_greedy(const Sampling& sampling) {
  return __builtin_bit_cast(std::int32_t, sampling.temperature) <= 0;
}

// The draw depends only on this many of the highest logits, with any that tie; or 0.
DIEMUX_PORTABLE std::uint32_t deciding_logits(const Sampling& sampling) {
  if (is_greedy(sampling)) return 1;
  return sampling.top_k <= kFloorGroups ? sampling.top_k : 0;
}

// No logit below this can be drawn, if one is `peak` or more. It has a margin for rounding.
DIEMUX_PORTABLE float lowest_drawable(const Sampling& sampling, float peak) {
  return peak + (kLowestScore - 1) * (is_greedy(sampling) ? 0 : sampling.temperature);
}

}  // namespace diemux::kernels
