#include "kernels/ops/costs.h"

#include <algorithm>
#include <cmath>
#include <variant>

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
        2.0 * attention.kv_heads * attention.head_size * kv_value_bytes(program.capacity.kv_type);
    Work work;
    for (const Span& span : spans) {
      const double pairs = span.row_count * (span.position + (span.row_count + 1) / 2.0);
      work.state_bytes += bytes_per_position * (span.position + span.row_count);
      work.flops += 4 * pairs * attention.heads * attention.head_size;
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
      work += multiply(id, rows * experts.used, read);
    }
    return work;
  }

  Work operator()(const Join& /*join*/) const { return {}; }

  Work operator()(const Predict& predict) const {
    return multiply(predict.weight, total(spans, &Span::output_count));
  }
};

}  // namespace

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
  const std::uint64_t crossings = (program.stage > 0) + (program.stage + 1 < program.stage_count);
  const auto rows = static_cast<std::uint64_t>(total(spans, &Span::row_count));
  return crossings * rows * program.buffer_widths[kResidual] * sizeof(float);
}

double experts_touched(const Program& program, const Experts& experts, double rows) {
  const double count = program.tensors[experts.gate].experts;
  return count * (1 - std::pow(1 - experts.used / count, rows));
}

double step_seconds_at(const DieSpeeds& speeds, const Program& program,
                       std::span<const Span> spans) {
  double seconds = static_cast<double>(hand_off_bytes(program, spans)) / speeds.link_bytes_per_s;
  for (const Operation& operation : program.operations) {
    const Work work = operation_work(program, operation, spans);
    seconds += std::max(work.bytes() / speeds.memory_bytes_per_s, work.flops / speeds.flops_per_s);
  }
  return seconds;
}

}  // namespace diemux::kernels
