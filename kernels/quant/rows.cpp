#include "kernels/quant/rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "kernels/quant/blocks.h"
#include "kernels/quant/half.h"

namespace diemux::kernels {
namespace {

void check_sizes(QuantType type, std::size_t weights, std::size_t bytes) {
  const QuantInfo& info = quant_info(type);
  if (weights % info.block_weights != 0 || row_bytes(type, weights) != bytes) {
    throw std::invalid_argument(
        fmt::format("{} bytes are not {} weights in whole {} blocks", bytes, weights, info.name));
  }
}

template <typename T>
void store(std::byte* place, T value) {
  std::memcpy(place, &value, sizeof value);
}

// For F32, F16 and BF16.
template <QuantType kType>
void store_weight(std::byte* weights, std::size_t index, float value) {
  if constexpr (kType == QuantType::kF32) store(weights + 4 * index, value);
  if constexpr (kType == QuantType::kF16) store(weights + 2 * index, float_to_half(value));
  if constexpr (kType == QuantType::kBF16) store(weights + 2 * index, float_to_bfloat(value));
}

// A NaN or an infinity spoils the scale, and so stays visible.
void encode_q8(const float* values, std::byte* out) {
  float largest = 0;
  for (int i = 0; i < 32; ++i) {
    const float magnitude = std::fabs(values[i]);
    if (magnitude > largest || std::isnan(magnitude)) largest = magnitude;
  }
  const float scale = largest / 127;
  const float inverse = 1 / scale;
  const bool usable = std::isfinite(scale) && std::isfinite(inverse);
  store(out, float_to_half(scale));
  for (int i = 0; i < 32; ++i) {
    store(out + 2 + i, static_cast<std::int8_t>(usable ? std::round(values[i] * inverse) : 0));
  }
}

// SplitMix64.
class RandomBits {
 public:
  // Mixed once, so that no seed's stream is a shift of its neighbour's.
  explicit RandomBits(std::uint64_t seed) : state_(seed) { state_ = next(); }

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9E3779B97F4A7C15ULL;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
    return bits ^ (bits >> 31);
  }

 private:
  std::uint64_t state_;
};

template <QuantType kType>
void fill_uniform(RandomBits random, float deviation, std::span<std::byte> bytes) {
  const float step = deviation * std::sqrt(3.0F) * 0x1p-31F;
  for (std::size_t i = 0; i < bytes.size() / row_bytes(kType, 1); ++i) {
    store_weight<kType>(bytes.data(), i,
                        step * static_cast<float>(static_cast<std::int32_t>(random.next())));
  }
}

// Random codes, under scales that vary from half of `scale` to one and a half times it.
template <QuantType kType>
void fill_codes(RandomBits random, float scale, std::span<std::byte> bytes) {
  using Block = block::Block<kType>;
  constexpr bool kHasOffset = requires { Block::kOffsetAt; };
  constexpr int kChoices = 64;
  std::array<float, kChoices> scales{};
  std::array<std::uint16_t, kChoices> halves{};
  [[maybe_unused]] std::array<std::uint16_t, kChoices> offsets{};
  for (int i = 0; i < kChoices; ++i) {
    const float varied = scale * (0.5F + static_cast<float>(i) / kChoices);
    // Codes without an offset are lopsided, which scales of both signs even out.
    scales[i] = kHasOffset || i % 2 == 0 ? varied : -varied;
    halves[i] = float_to_half(scales[i]);
    if constexpr (kHasOffset) offsets[i] = float_to_half(varied * Block::kCentringOffset);
  }

  std::size_t filled = 0;
  for (; filled + 8 <= bytes.size(); filled += 8) store(&bytes[filled], random.next());
  for (; filled < bytes.size(); ++filled) bytes[filled] = static_cast<std::byte>(random.next());

  constexpr std::size_t kBlockBytes = quant_info(kType).block_bytes;
  for (std::size_t start = 0; start < bytes.size(); start += kBlockBytes) {
    if constexpr (requires { Block::kScaleAt; }) {
      const int choice = static_cast<int>(bytes[start + Block::kScaleAt]) % kChoices;
      store(&bytes[start + Block::kScaleAt], halves[choice]);
      if constexpr (kHasOffset) store(&bytes[start + Block::kOffsetAt], offsets[choice]);
    } else {
      Block::store_scale(reinterpret_cast<std::uint8_t*>(&bytes[start]),
                         scales[random.next() % kChoices]);
    }
  }
}

// The deviation that fill_codes gives at scale 1. Measured, so that a type needs no formula.
template <QuantType kType>
float measure_unit_deviation() {
  std::array<float, 256> values{};
  std::array<std::byte, row_bytes(kType, values.size())> bytes{};
  constexpr int kRounds = 512;
  double squares = 0;
  for (int round = 0; round < kRounds; ++round) {
    fill_codes<kType>(RandomBits(round), 1, bytes);
    dequantize_row(kType, bytes, values);
    for (const float value : values) squares += value * value;
  }
  return static_cast<float>(std::sqrt(squares / (kRounds * values.size())));
}

}  // namespace

void dequantize_row(QuantType type, std::span<const std::byte> blocks, std::span<float> values) {
  check_sizes(type, values.size(), blocks.size());
  decode_weights(type, blocks.data(), values.data(), values.size());
}

void quantize_row(QuantType type, std::span<const float> values, std::span<std::byte> blocks) {
  check_sizes(type, values.size(), blocks.size());
  block::with_type(type, [&]<QuantType kType>() {
    if constexpr (quant_info(kType).block_weights == 1) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        store_weight<kType>(blocks.data(), i, values[i]);
      }
    } else if constexpr (kType == QuantType::kQ8_0) {
      for (std::size_t i = 0; i < values.size(); i += 32) {
        encode_q8(&values[i], &blocks[row_bytes(kType, i)]);
      }
    } else {
      throw std::invalid_argument(fmt::format("cannot quantize to {}", quant_info(type).name));
    }
  });
}

void fill_random_blocks(QuantType type, std::uint64_t seed, float deviation,
                        std::span<std::byte> blocks) {
  const QuantInfo& info = quant_info(type);
  check_sizes(type, blocks.size() / info.block_bytes * info.block_weights, blocks.size());
  block::with_type(type, [&]<QuantType kType>() {
    if constexpr (quant_info(kType).block_weights == 1) {
      fill_uniform<kType>(RandomBits(seed), deviation, blocks);
    } else {
      static const float unit_deviation = measure_unit_deviation<kType>();
      fill_codes<kType>(RandomBits(seed), deviation / unit_deviation, blocks);
    }
  });
}

}  // namespace diemux::kernels
