#include "kernels/ops/program.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "kernels/ops/step.h"

namespace diemux::kernels {
namespace {

constexpr std::uint32_t kFormatTag = 0x31505844;  // "DXP1"

// Both ends are the same binary, so records travel as they lie in memory.
template <typename T>
void append(std::vector<std::byte>& bytes, const T& record) {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) == 4);
  bytes.resize(bytes.size() + sizeof record);
  std::memcpy(&bytes[bytes.size() - sizeof record], &record, sizeof record);
}

class RecordReader {
 public:
  explicit RecordReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <typename T>
  T take() {
    if (rest_.size() < sizeof(T)) throw std::invalid_argument("bad program: it is cut short");
    T record;
    std::memcpy(&record, rest_.data(), sizeof record);
    rest_ = rest_.subspan(sizeof record);
    return record;
  }

  template <std::size_t kIndex = 0>
  Operation take_operation(std::uint32_t index) {
    if constexpr (kIndex == std::variant_size_v<Operation>) {
      throw std::invalid_argument("bad program: unknown operation");
    } else {
      if (index == kIndex) return take<std::variant_alternative_t<kIndex, Operation>>();
      return take_operation<kIndex + 1>(index);
    }
  }

  bool at_end() const { return rest_.empty(); }

 private:
  std::span<const std::byte> rest_;
};

struct Header {
  std::uint32_t tag;
  std::uint32_t stage;
  std::uint32_t stage_count;
  Rank rank;
  Capacity capacity;
  std::uint32_t tensors;
  std::uint32_t buffers;
  std::uint32_t operations;
  BufferId draft_residual;
  std::uint32_t draft_operations;
};

}  // namespace

std::uint32_t most_journal_rows(const DeltaNet& net) {
  const std::uint32_t channels = (2 * net.key_heads + net.value_heads) * net.head_size;
  const std::uint32_t state =
      net.value_heads * net.head_size * net.head_size + (kConvTaps - 1) * channels;
  return state / (channels + 2 * net.value_heads);
}

std::uint32_t vocabulary_of(const Program& program, const Predict& predict) {
  return program.rank.count > 1 ? predict.shares.starts[program.rank.count]
                                : program.tensors[predict.weight].rows;
}

Program drafter_of(const Program& program) {
  Program drafter{.rank = program.rank,
                  .capacity = program.capacity,
                  .tensors = program.tensors,
                  .buffer_widths = program.buffer_widths,
                  .operations = program.drafter.operations};
  std::swap(drafter.buffer_widths[kResidual], drafter.buffer_widths.at(program.drafter.residual));
  return drafter;
}

std::uint32_t window_pages(const Attention& attention, const Capacity& capacity) {
  const std::uint64_t ahead = std::max(capacity.step_rows, kMaxRowsTakenBack);
  return pages_for(std::min<std::uint64_t>(attention.window + ahead, capacity.context));
}

std::size_t keeper_of(std::span<const Operation> operations, std::size_t index) {
  const auto* reader = std::get_if<Attention>(&operations[index]);
  if (reader == nullptr || reader->stores()) return index;
  for (std::size_t earlier = index; earlier-- > 0;) {
    const auto* other = std::get_if<Attention>(&operations[earlier]);
    if (other != nullptr && other->stores() && other->window == reader->window) return earlier;
  }
  return index;
}

bool looks_ahead(const Program& drafter) {
  return std::ranges::any_of(drafter.operations, [](const Operation& operation) {
    return std::holds_alternative<Join>(operation);
  });
}

std::size_t following_operations(const Program& drafter) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < drafter.operations.size(); ++i) {
    const Operation& operation = drafter.operations[i];
    const auto* exchange = std::get_if<Exchange>(&operation);
    if (exchange != nullptr && exchange->follows_state != 0) count = i;
    if (std::holds_alternative<Attention>(operation) ||
        std::holds_alternative<DeltaNet>(operation)) {
      count = i + 1;
    }
  }
  return count;
}

std::vector<std::byte> serialize(const Program& program) {
  std::vector<std::byte> bytes;
  append(bytes,
         Header{.tag = kFormatTag,
                .stage = program.stage,
                .stage_count = program.stage_count,
                .rank = program.rank,
                .capacity = program.capacity,
                .tensors = static_cast<std::uint32_t>(program.tensors.size()),
                .buffers = static_cast<std::uint32_t>(program.buffer_widths.size()),
                .operations = static_cast<std::uint32_t>(program.operations.size()),
                .draft_residual = program.drafter.residual,
                .draft_operations = static_cast<std::uint32_t>(program.drafter.operations.size())});
  for (const Tensor& tensor : program.tensors) append(bytes, tensor);
  for (const std::uint32_t width : program.buffer_widths) append(bytes, width);
  for (const auto* list : {&program.operations, &program.drafter.operations}) {
    for (const Operation& operation : *list) {
      append(bytes, static_cast<std::uint32_t>(operation.index()));
      std::visit([&](const auto& typed) { append(bytes, typed); }, operation);
    }
  }
  return bytes;
}

Program deserialize(std::span<const std::byte> bytes) {
  RecordReader reader(bytes);
  const auto header = reader.take<Header>();
  if (header.tag != kFormatTag) throw std::invalid_argument("bad program: unknown format");
  Program program{.stage = header.stage,
                  .stage_count = header.stage_count,
                  .rank = header.rank,
                  .capacity = header.capacity};
  for (std::uint32_t i = 0; i < header.tensors; ++i) {
    program.tensors.push_back(reader.take<Tensor>());
  }
  for (std::uint32_t i = 0; i < header.buffers; ++i) {
    program.buffer_widths.push_back(reader.take<std::uint32_t>());
  }
  for (std::uint32_t i = 0; i < header.operations; ++i) {
    program.operations.push_back(reader.take_operation(reader.take<std::uint32_t>()));
  }
  program.drafter.residual = header.draft_residual;
  for (std::uint32_t i = 0; i < header.draft_operations; ++i) {
    program.drafter.operations.push_back(reader.take_operation(reader.take<std::uint32_t>()));
  }
  if (!reader.at_end()) throw std::invalid_argument("bad program: bytes follow its end");
  validate(program);
  return program;
}

}  // namespace diemux::kernels
