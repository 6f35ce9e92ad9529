// Every kernel that reads weights of one type. Compiled once for each, as VARIANT, so that a die
// loads only those that its model uses.

#include "kernels/cuda/device/matmul.cuh"
#include "kernels/cuda/device/matvec.cuh"

namespace diemux::kernels::cuda {
namespace {

using Format = format::VARIANT;
using Layout = Packed<Format>;

constexpr u32 kMatvecThreads = kMatvecMaxWarps * kWarpLanes;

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

KERNEL(DIEMUX_JOIN(matvec1_, VARIANT), MatvecArgs, kMatvecThreads, 1) {
  Matvec<Format, 1>(args, block_x(), blocks_x()).run();
}
KERNEL(DIEMUX_JOIN(matvec_pair_, VARIANT), MatvecPairArgs, kMatvecThreads, 1) {
  const u32 riders = args.rider.item_count;
  if (block_x() < riders) {
    Matvec<format::F32, 1>(args.rider, block_x(), riders).run();
  } else {
    Matvec<Format, 1>(args.carrier, block_x() - riders, blocks_x() - riders).run();
  }
}
KERNEL(DIEMUX_JOIN(matvec2_, VARIANT), MatvecArgs, kMatvecThreads, 1) {
  Matvec<Format, 2>(args, block_x(), blocks_x()).run();
}
KERNEL(DIEMUX_JOIN(matvec4_, VARIANT), MatvecArgs, kMatvecThreads, 1) {
  Matvec<Format, 4>(args, block_x(), blocks_x()).run();
}

KERNEL(DIEMUX_JOIN(matmul_wide_, VARIANT), MatmulArgs, kMatmulThreads, 3) {
  static_assert(kMatmulWideRows == 8 * 8);
  Matmul<Format, 8>(args).run();
}
KERNEL(DIEMUX_JOIN(matmul_narrow_, VARIANT), MatmulArgs, kMatmulThreads, 4) {
  static_assert(kMatmulNarrowRows == 4 * 4);
  Matmul<Format, 4>(args).run();
}

}  // namespace diemux::kernels::cuda
