// The kernels that read weights of one type. Compiled once for each, as VARIANT, so that a die
// loads only those that its model uses.

#include "kernels/cuda/device/expert_product.cuh"
#include "kernels/cuda/device/matmul.cuh"
#include "kernels/cuda/device/matvec_rows.cuh"
#include "kernels/cuda/device/slices.cuh"

namespace diemux::kernels::cuda {
namespace {

using Format = format::VARIANT;
using Layout = Packed<Format>;

// ptxas pairs far more FMAs in a kernel that is short of registers, so the caps below are as low as
// they can be without local memory.
constexpr bool kIsLean = Format::kWords <= 6 && Format::kTableWords == 0;

}  // namespace

KERNEL(DIEMUX_JOIN(repack_, VARIANT), RepackArgs, kBlockThreads, 1) {
  const u32 unit = block_x() * kBlockWarps + warp_index();
  const u32 row = block_y() * kPackedRows + lane_index();
  if (unit >= args.units || row >= args.rows) return;
  Layout::pack(args.source + u64{row} * args.row_bytes, args.row_bytes, args.units, unit,
               lane_index(), args.tiles + u64{block_y()} * Layout::tile_bytes(args.units));
}

KERNEL(DIEMUX_JOIN(embed_, VARIANT), EmbedArgs, kBlockThreads, 1) {
  if (block_x() >= args.step->control.row_count) return;
  const u32* table = shared_table<Format>();
  const u32 token = tokens_of(args.step)[block_x()];
  const u8* tile = args.tiles + u64{token / kPackedRows} * Layout::tile_bytes(args.units);
  for (u32 unit = thread_index(); unit < args.units; unit += kBlockThreads) {
    Layout::Unit packed;
    packed.load(tile, args.units, unit, token % kPackedRows);
    float* output = args.output + (block_x() * args.units + unit) * kUnitWeights;
    UNROLL
    for (int i = 0; i < kUnitWeights; i += 4) {
      view<Float4>(output + i) = Float4{packed.weight(i, table), packed.weight(i + 1, table),
                                        packed.weight(i + 2, table), packed.weight(i + 3, table)};
    }
  }
}

KERNEL_WITHIN(DIEMUX_JOIN(matvec2_, VARIANT), MatvecRowsArgs, kIsLean ? 96 : 128) {
  MatvecRows<Format, 2>(args).run();
}
KERNEL_WITHIN(DIEMUX_JOIN(matvec4_, VARIANT), MatvecRowsArgs, kIsLean ? 96 : 128) {
  MatvecRows<Format, 4>(args).run();
}
KERNEL_WITHIN(DIEMUX_JOIN(matvec8_, VARIANT), MatvecRowsArgs,
              kIsLean&& Format::kWords > 3 ? 128 : 168) {
  MatvecRows<Format, 8>(args).run();
}

KERNEL_WITHIN(DIEMUX_JOIN(slices1_, VARIANT), SlicesArgs, 128) {
  multiply_slice<Format, 1>(args);
}
KERNEL_WITHIN(DIEMUX_JOIN(slices4_, VARIANT), SlicesArgs, 168) {
  multiply_slice<Format, kSliceBatchRows>(args);
}

KERNEL_WITHIN(DIEMUX_JOIN(expert_product_, VARIANT), ExpertProductArgs, kIsLean ? 96 : 128) {
  multiply_expert<Format>(args);
}

// Named for the activation rows that a block takes.
KERNEL_WITHIN(DIEMUX_JOIN(matmul128_, VARIANT), MatmulArgs, 255) {
  Matmul<Format, 8, 16>(args).run();
}
KERNEL_WITHIN(DIEMUX_JOIN(matmul64_, VARIANT), MatmulArgs, 168) {
  Matmul<Format, 8, 8>(args).run();
}
KERNEL_WITHIN(DIEMUX_JOIN(matmul16_, VARIANT), MatmulArgs, 128) {
  Matmul<Format, 4, 4>(args).run();
}

}  // namespace diemux::kernels::cuda
