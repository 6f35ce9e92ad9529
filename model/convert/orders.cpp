#include "model/convert/orders.h"

#include <array>
#include <numeric>

namespace diemux::convert {
namespace {

// Of q, k, v and z, those from `first` up to `end`.
Order gather(const layout::DeltaNet& net, std::size_t first, std::size_t end) {
  const std::uint64_t keys = net.head_size;
  const std::uint64_t values = keys * (net.value_heads / net.key_heads);
  const std::array<std::uint64_t, 5> starts{0, keys, 2 * keys, 2 * keys + values,
                                            2 * (keys + values)};
  Order order;
  for (std::size_t kind = first; kind < end; ++kind) {
    for (std::uint64_t head = 0; head < net.key_heads; ++head) {
      for (std::uint64_t row = starts[kind]; row < starts[kind + 1]; ++row)
        order.push_back(head * starts.back() + row);
    }
  }
  return order;
}

}  // namespace

Order interleave_halves(std::uint64_t rows, std::uint64_t head_size) {
  Order order(rows);
  for (std::uint64_t row = 0; row < rows; ++row) {
    const std::uint64_t within = row % head_size;
    order[row] = row - within + within % 2 * (head_size / 2) + within / 2;
  }
  return order;
}

Order spread_value_heads(const layout::DeltaNet& net, std::uint64_t size, std::uint64_t each) {
  Order order(size);
  std::iota(order.begin(), order.end(), 0);
  const std::uint64_t start = size - net.value_heads * each;
  for (std::uint64_t head = 0; head < net.value_heads; ++head) {
    const std::uint64_t from =
        head % net.key_heads * (net.value_heads / net.key_heads) + head / net.key_heads;
    for (std::uint64_t i = 0; i < each; ++i)
      order[start + head * each + i] = start + from * each + i;
  }
  return order;
}

Order gather_qkv(const layout::DeltaNet& net) {
  return gather(net, 0, 3);
}

Order gather_z(const layout::DeltaNet& net) {
  return gather(net, 3, 4);
}

Order every_other(std::uint64_t count, std::uint64_t first) {
  Order order(count);
  for (std::uint64_t i = 0; i < count; ++i) order[i] = first + 2 * i;
  return order;
}

}  // namespace diemux::convert
