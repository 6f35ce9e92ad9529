#pragma once

// The meaning of each type's block. A new type is a line in type.h, and a Block in one of the files
// that blocks.h includes.
//
// Every Block has decode(). A quantized one also says where its F16 scale lies, or else has
// store_scale(). One with an F16 offset says where that lies, and which multiple of the scale
// centres random codes on zero.
// The code is inline so that the CPU backend can compile it for each instruction set.

#include <cstdint>
#include <cstring>

#include "kernels/quant/half.h"
#include "kernels/quant/type.h"

namespace diemux::kernels::block {

using In = const std::uint8_t* __restrict;
using Out = float* __restrict;

template <typename T>
T load(const std::uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

inline float load_half(const std::uint8_t* bytes) {
  return half_to_float(load<std::uint16_t>(bytes));
}

// Calls body(i) for i below kCount. Left to itself, GCC unrolls so short a loop, and then fails to
// vectorize it.
template <int kCount, typename Body>
void for_each(Body body) {
#pragma GCC ivdep
#pragma GCC unroll 1
  for (int i = 0; i < kCount; ++i) body(i);
}

// 16 bytes hold 32 codes: the first 16 in the low nibbles, the rest in the high ones.
template <typename Weight>
void decode_nibbles(In codes, Out out, Weight weight) {
  for_each<16>([&](int i) { out[i] = weight(codes[i] & 15, i); });
  for_each<16>([&](int i) { out[i + 16] = weight(codes[i] >> 4, i + 16); });
}

template <QuantType>
struct Block;

}  // namespace diemux::kernels::block
