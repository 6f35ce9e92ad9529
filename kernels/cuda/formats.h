#pragma once

// The list of weight types that a GPU can read. format.h says what each must give.

#include "kernels/cuda/linear_formats.h"
#include "kernels/cuda/table_formats.h"

// clang-format off
#define DIEMUX_FOR_EACH_FORMAT(X) \
  X(F32) X(F16) X(BF16) X(Q8_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) \
  X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ3_XXS) X(IQ4_NL) X(IQ4_XS) \
  X(IQ3_S) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ1_S) X(IQ1_M) X(MXFP4) X(Q1_0)
// clang-format on

namespace diemux::kernels::cuda {

enum class FormatId : std::uint32_t {
#define DIEMUX_ID(name) k##name,
  DIEMUX_FOR_EACH_FORMAT(DIEMUX_ID)
#undef DIEMUX_ID
      kCount
};

template <FormatId>
struct FormatWith;
#define DIEMUX_TYPE(name)                \
  template <>                            \
  struct FormatWith<FormatId::k##name> { \
    using Type = format::name;           \
  };
DIEMUX_FOR_EACH_FORMAT(DIEMUX_TYPE)
#undef DIEMUX_TYPE

}  // namespace diemux::kernels::cuda
