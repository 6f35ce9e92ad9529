#include "kernels/ops/costs.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "kernels/ops/transfers.h"

namespace diemux::kernels {
namespace {

double total(std::span<const Span> spans, std::uint32_t Span::*field) {
  double sum = 0;
  for (const Span& span : spans) sum += span.*field;
  return sum;
}

double kv_value_bytes(KvType type) {
  if (type == KvType::kQ8_0) return 34.0 / 32;
  return type == KvType::kF32 ? 4 : 2;
}

struct WorkOf {
  const Program& program;
  std::span<const Span> spans;
  double rows = total(spans, &Span::row_count);

  // `read` matrices of the stack are read, and `uses` rows pass through one of them each.
  Work multiply(TensorId id, double uses, double read = 1) const {
    if (uses == 0) return {};
    const Tensor& tensor = program.tensors[id];
    return {.weight_bytes = read * tensor.rows * row_bytes(tensor.type, tensor.columns),
            .flops = 2 * uses * tensor.rows * tensor.columns};
  }

  Work operator()(const Embed& embed) const {
    const Tensor& table = program.tensors[embed.table];
    return {.weight_bytes = rows * row_bytes(table.type, table.columns)};
  }

  Work operator()(const Project& project) const {
    Work work;
    for (std::uint32_t i = 0; i < project.count; ++i) {
      work += multiply(project.projections[i].weight, rows);
    }
    return work;
  }

  Work operator()(const Attention& attention) const {
    const double bytes_per_position =
        attention.kept_values() * kv_value_bytes(program.capacity.kv_type);
    const double window = attention.window > 0 ? attention.window : HUGE_VAL;
    const auto pairs_before = [&](double end) {
      const double growing = std::min(end, window);
      return attention.sees_whole_span != 0
                 ? end * end
                 : growing * (growing + 1) / 2 + (end - growing) * growing;
    };
    Work work;
    for (const Span& span : spans) {
      const double pairs =
          pairs_before(span.position + span.row_count) - pairs_before(span.position);
      work.state_bytes +=
          bytes_per_position * (std::min<double>(span.position, window - 1) + span.row_count);
      work.flops += 2 * pairs * attention.heads * (attention.key_size() + attention.head_size);
    }
    return work;
  }

  Work operator()(const DeltaNet& net) const {
    const double cells = 1.0 * net.value_heads * net.head_size * net.head_size;
    // Each state is read and written once; a row decays it, reads it twice and updates it.
    return {.state_bytes = 8 * cells * spans.size(),
            .flops = 7 * cells * (rows + total(spans, &Span::replayed))};
  }

  Work operator()(const Experts& experts) const {
    const double read = experts_touched(program, experts, rows);
    Work work;
    for (const TensorId id : {experts.gate, experts.up, experts.down}) {
      if (id != kNone) work += multiply(id, rows * experts.used, read);
    }
    return work;
  }

  Work operator()(const ProjectHeads& project) const {
    const double heads = program.tensors[project.weight].experts;
    return multiply(project.weight, rows * heads, heads);
  }

  // The others read no matrix.
  Work operator()(const auto& /*operation*/) const { return {}; }

  Work operator()(const Predict& predict) const {
    return multiply(predict.weight, total(spans, &Span::output_count));
  }
};

// Where a rank looks at a packet's tag before it reads the rest, it does so about twice.
constexpr double kTagBytes = 64;
// Of what is read, in requests that go the other way.
constexpr double kRequestShare = 0.19;
constexpr double kBytesPerValue = 1.0 * sizeof(Packet) / kPacketValues;

// Two ranks on one card do without the link.
Traffic by_route(const Transfer& transfer, std::uint32_t rows, Traffic traffic) {
  if (transfer.is_direct()) {
    traffic = {.peer_bytes = traffic.written_bytes, .peer_hops = traffic.link_hops};
  }
  traffic.rounds = transfer.rounds(rows);
  traffic.stagger_s = 1e-9 * transfer.stagger_ns;
  return traffic;
}

Traffic traffic_of(const Rank& rank, const Predict& predict, std::span<const Span> spans) {
  const double packets = std::ceil(predict.shares.starts[rank.count] / double{kPacketValues});
  const auto outputs = static_cast<std::uint32_t>(total(spans, &Span::output_count));
  double sent = 0;
  for (const Span& span : spans) {
    const double deciding =
        needs_every_logit(span.sampling, {}) ? 0 : deciding_logits(span.sampling);
    sent += span.output_count * (deciding > 0 ? std::min(packets, deciding * rank.count) : packets);
  }
  const double written = (sent * sizeof(Packet) + outputs * packets * kTagBytes / 2) / rank.count;
  return by_route(transfer_of(TransferKind::kCollect, rank, predict.shares), outputs,
                  {.written_bytes = written,
                   .first_written_bytes = written,
                   .read_bytes = (sent * sizeof(Packet) + outputs * packets * kTagBytes) *
                                 (rank.count - 1) / rank.count,
                   .link_hops = 1});
}

// The time of the link's busier direction, and what goes before or after it.
double link_seconds(const Traffic& traffic, const Links& links, double waiting_s) {
  const double byte_s = links.sharers / links.bytes_per_s;
  const double hop_s = waiting_s / std::max(traffic.link_hops, 1.0);
  if (!links.is_duplex) return hop_s + traffic.link_bytes() * byte_s;
  const double up = traffic.written_bytes + kRequestShare * traffic.read_bytes;
  if (traffic.stagger_s > 0) {
    // One round has the link to itself at either end.
    return std::max(
        hop_s + (up + traffic.read_bytes / traffic.rounds) * byte_s,
        waiting_s + (traffic.read_bytes + traffic.written_bytes / traffic.rounds) * byte_s);
  }
  // Nothing is read until every channel's first writes are out.
  const double first = traffic.first_written_bytes * std::min(kChannels / traffic.rounds, 1.0);
  return hop_s + std::max(up, first + traffic.read_bytes) * byte_s;
}

}  // namespace

std::uint32_t Links::packet_ns() const {
  constexpr double kMostNs = 1e6;
  return is_duplex ? std::lround(std::min(1e9 * sizeof(Packet) / bytes_per_s, kMostNs)) : 0;
}

// Either the link sets the pace, or else the channels do, each waiting for one round after another.
double Traffic::seconds(const Links& links) const {
  const double waves = std::ceil(rounds / kChannels);
  const double waiting = link_hops * links.latency_s + peer_hops * links.peer_latency_s;
  const double peer_s = peer_bytes / links.peer_bytes_per_s;
  const double round_s = (link_bytes() * links.sharers / links.bytes_per_s + peer_s) / rounds;
  const double last_start_s = (std::min<double>(rounds, kChannels) - 1) * stagger_s;
  return std::max({link_seconds(*this, links, waiting) + peer_s / waves, waiting + peer_s,
                   waves * (waiting + round_s), last_start_s + waiting + round_s});
}

// Gathering writes a share and reads the rest. Summing first writes the rest, and reads as much.
Traffic transfer_traffic(const Transfer& transfer, std::uint32_t rows) {
  const double ranks = transfer.ranks();
  const double runs = 1.0 * rows * transfer.shares.repeats;
  const double bytes = runs * transfer.shares.starts[transfer.ranks()] * kBytesPerValue;
  const bool sums = transfer.sums();
  const bool relays = transfer.relays();
  const double hops = sums ? 2 : 1;
  const double others = transfer.others();
  const double scattered = sums ? bytes * others / ranks : 0;
  const double first_wave = std::min(1.0 * kChannels / transfer.rounds(rows), 1.0);
  const double unlikely_hops = hops - first_wave * (relays ? hops : 1);
  const double tags = unlikely_hops * runs * transfer.run_packets * others * kTagBytes;
  return by_route(transfer, rows,
                  {.written_bytes = scattered + bytes / ranks,
                   .first_written_bytes = sums ? scattered : bytes / ranks,
                   .read_bytes = hops * bytes * others / ranks + tags,
                   .link_hops = hops,
                   .peer_bytes = relays ? hops * bytes / 2 : 0,
                   .peer_hops = relays ? hops : 0});
}

Traffic operation_traffic(const Program& program, const Operation& operation,
                          std::span<const Span> spans) {
  const Rank& rank = program.rank;
  if (rank.count == 1) return {};
  if (const auto* head = std::get_if<Predict>(&operation)) return traffic_of(rank, *head, spans);
  const auto* exchange = std::get_if<Exchange>(&operation);
  if (exchange == nullptr || exchange->kind == ExchangeKind::kTake) return {};
  return transfer_traffic(transfer_of(*exchange, rank, [](BufferId) -> float* { return nullptr; }),
                          static_cast<std::uint32_t>(total(spans, &Span::row_count)));
}

Work& Work::operator+=(const Work& other) {
  weight_bytes += other.weight_bytes;
  state_bytes += other.state_bytes;
  flops += other.flops;
  return *this;
}

Work operation_work(const Program& program, const Operation& operation,
                    std::span<const Span> spans) {
  return std::visit(WorkOf{program, spans}, operation);
}

std::uint64_t hand_off_bytes(const Program& program, std::span<const Span> spans) {
  const std::uint64_t crossings =
      (program.stage > 0) + (!program.predicts() && program.rank.is_last());
  const auto rows = static_cast<std::uint64_t>(total(spans, &Span::row_count));
  return crossings * rows * program.buffer_widths[kResidual] * sizeof(float);
}

double experts_touched(const Program& program, const Experts& experts, double rows) {
  const double count = program.buffer_widths[experts.scores];
  return count * (1 - std::pow(1 - experts.used / count, rows));
}

double step_seconds_at(const DieSpeeds& speeds, const Program& program,
                       std::span<const Span> spans) {
  double seconds = static_cast<double>(hand_off_bytes(program, spans)) / speeds.link_bytes_per_s;
  for (const Operation& operation : program.operations) {
    const Work work = operation_work(program, operation, spans);
    seconds += std::max(work.bytes() / speeds.memory_bytes_per_s, work.flops / speeds.flops_per_s);
    seconds += operation_traffic(program, operation, spans)
                   .seconds({.bytes_per_s = speeds.link_bytes_per_s});
  }
  return seconds;
}

}  // namespace diemux::kernels
