// The table of costs against a simulation of the links, which it stands in for when planning.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "kernels/ops/transfers.h"
#include "tests/kernels/ops/link_simulation.h"

namespace diemux::kernels {
namespace {

using testing::AllOf;
using testing::Gt;
using testing::Lt;

constexpr std::uint32_t kWidth = 5120;
// The table leaves out that a rank only looks now and then.
constexpr double kPollS = 2e-6;

Transfer even_transfer(TransferKind kind, const Rank& rank) {
  Shares shares{.repeats = 1};
  for (std::uint32_t i = 0; i <= rank.count; ++i) shares.starts[i] = i * kWidth / rank.count;
  return transfer_of(kind, rank, shares);
}

TEST(Traffic, TakesAboutAsLongAsOnSimulatedRisers) {
  for (const TransferKind kind : {TransferKind::kGather, TransferKind::kSum}) {
    for (const std::uint32_t ranks : {2, 4, 8}) {
      for (const std::uint32_t has_peer : {0, 1}) {
        const Transfer transfer = even_transfer(kind, {.count = ranks, .has_peer = has_peer});
        const Links links{.sharers = 2};
        for (const std::uint32_t rows : {1, 4, 64}) {
          const double table_s = transfer_traffic(transfer, rows).seconds(links);
          const double simulated_s = simulate_transfer(transfer, rows, links);
          fmt::print("{} of {} rows on {} ranks{}: {:.0f} us against {:.0f}\n",
                     kind == TransferKind::kSum ? "sum" : "gathering", rows, ranks,
                     has_peer != 0 ? " with peers" : "", 1e6 * table_s, 1e6 * simulated_s);
          EXPECT_THAT(table_s, AllOf(Gt(0.9 * simulated_s - kPollS), Lt(1.2 * simulated_s)));
        }
      }
    }
  }
}

TEST(Traffic, PeersHalveWhatCrossesTheLink) {
  const auto bytes = [](std::uint32_t ranks, std::uint32_t has_peer) {
    const Rank rank{.count = ranks, .has_peer = has_peer};
    return transfer_traffic(even_transfer(TransferKind::kSum, rank), 1).link_bytes();
  };
  EXPECT_EQ(bytes(2, 1), 0);
  EXPECT_THAT(bytes(8, 1) / bytes(8, 0), AllOf(Gt(0.3), Lt(0.5)));
}

}  // namespace
}  // namespace diemux::kernels
