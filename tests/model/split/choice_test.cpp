#include "model/split/choice.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

#include "tests/model/split/k80s.h"

namespace diemux::split {
namespace {

using testing::Ge;
using testing::SizeIs;

constexpr kernels::Links kX16{.bytes_per_s = 12e9};

PlanRequest with_ranks(std::uint32_t dies, std::optional<std::uint32_t> count) {
  PlanRequest request = k80s(dies);
  request.die_count = count;
  request.rank_counts = {1, 2, 4, 8};
  return request;
}

double turn_seconds(const arch::Model& model, const PlanRequest& request, const Plan& plan) {
  return Speedometer(model, request).speed_of(plan).turn_seconds();
}

TEST(Choice, ADenseModelTakesMoreRanksTheFasterItsLinksAre) {
  const arch::Model model = sparse("qwen35-27b", "Q4_K_M");
  PlanRequest request = with_ranks(8, 8);
  request.context = 4096;
  const auto ranks_at = [&](double bytes_per_s) {
    request.links.bytes_per_s = bytes_per_s;
    return choose_plan(model, request).division.ranks;
  };
  EXPECT_EQ(ranks_at(0.02e9), 1);
  EXPECT_EQ(ranks_at(0.4e9), 4);
  EXPECT_EQ(ranks_at(12e9), 8);
}

TEST(Choice, EveryRankPacesItselfByTheLinkAndHasSomeOfEachAttention) {
  const arch::Model model = sparse("qwen35-27b", "Q4_K_M");
  PlanRequest request = with_ranks(8, 8);
  request.context = 4096;
  request.rank_counts = {8};
  request.links.bytes_per_s = 0.256e9;
  const Plan plan = choose_plan(model, request);
  for (std::uint32_t die = 0; die < 8; ++die) {
    const kernels::Program program = stage_of(model, plan, die).program;
    EXPECT_EQ(program.rank.packet_ns, 2000);
    std::vector<std::uint32_t> heads;
    for (const kernels::Operation& operation : program.operations) {
      if (const auto* op = std::get_if<kernels::Attention>(&operation)) heads.push_back(op->heads);
    }
    EXPECT_EQ(heads, std::vector(16, 3U));
  }
}

TEST(Choice, OnFastLinksALayerHasTwoSumsAndNoGathering) {
  const arch::Model model = sparse("qwen35-27b", "Q4_K_M");
  PlanRequest request = with_ranks(8, 8);
  request.context = 4096;
  request.links = kX16;
  const kernels::Program program = stage_of(model, choose_plan(model, request), 0).program;
  std::map<kernels::ExchangeKind, int> counts;
  for (const kernels::Operation& operation : program.operations) {
    if (const auto* exchange = std::get_if<kernels::Exchange>(&operation)) ++counts[exchange->kind];
  }
  EXPECT_EQ(counts[kernels::ExchangeKind::kSum], 2 * 64);
  EXPECT_EQ(counts[kernels::ExchangeKind::kGather], 1);  // The embedding.
}

TEST(Choice, ASmallMixtureStaysInLayersOnRisers) {
  EXPECT_EQ(choose_plan(target(), with_ranks(4, 4)).division.ranks, 1);
}

TEST(Choice, PeersShareACardAndOtherRanksDoNot) {
  const arch::Model model = sparse("llama2-7b", "Q4_0");
  PlanRequest request = with_ranks(8, 2);
  request.dies.erase(request.dies.begin());
  request.rank_counts = {2};
  const std::vector<Candidate> apart = choose_plan(model, request).dies();
  EXPECT_NE(apart[0].card, apart[1].card);
  request.has_peer_writes = true;
  const Plan plan = choose_plan(model, request);
  EXPECT_TRUE(plan.division.has_peers);
  EXPECT_EQ(plan.dies()[0].card, plan.dies()[1].card);
}

TEST(Choice, SpareDiesBringAmpleContext) {
  const arch::Model model = sparse("qwen35-35b-a3b", "Q4_K_M");
  PlanRequest request = with_ranks(16, std::nullopt);
  request.sequences = 8;
  request.snapshots = kDefaultSnapshots;
  const Plan frugal = choose_plan(model, request);
  ASSERT_LT(frugal.capacity.context, kAmpleContext);
  EXPECT_EQ(frugal.frugal_context, 0);

  request.takes_spare_dies = true;
  const Plan ample = choose_plan(model, request);
  EXPECT_THAT(ample.placements, SizeIs(frugal.placements.size() + 1));
  EXPECT_THAT(ample.capacity.context, Ge(kAmpleContext));
  EXPECT_EQ(ample.frugal_context, frugal.capacity.context);
}

TEST(Choice, SpareDiesMustBringATenthMoreSpeed) {
  PlanRequest request = with_ranks(4, std::nullopt);
  request.context = 4096;
  request.takes_spare_dies = true;
  EXPECT_THAT(choose_plan(target(), request).placements, SizeIs(2));

  const arch::Model dense = sparse("llama2-7b", "Q4_0");
  request.dies = k80s(8).dies;
  request.links = kX16;
  const Plan plan = choose_plan(dense, request);
  EXPECT_THAT(plan.placements, SizeIs(Ge(4)));
  for (const Plan& other : alternatives(dense, request, plan)) {
    EXPECT_LT(turn_seconds(dense, request, plan), 1.1 * turn_seconds(dense, request, other));
  }
}

TEST(Choice, OnRandomRigsItIsNeverSlowerOrShorterThanLayers) {
  const std::array models{target(), sparse("qwen35-27b", "Q4_K_M"), sparse("llama2-7b", "Q4_0")};
  std::mt19937 random(1);
  std::set<std::uint32_t> rank_counts;
  for (std::size_t trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    const arch::Model& model = models.at(trial % models.size());
    const std::uint32_t dies = 3 + random() % 7;
    PlanRequest request = with_ranks(dies, std::nullopt);
    for (Candidate& die : request.dies) die.free_bytes -= random() % 2 * (random() % 2000) * kMib;
    if (random() % 2 == 0) request.die_count = dies - random() % (dies - 2);
    request.takes_spare_dies = random() % 2 == 0;
    request.has_peer_writes = random() % 2 == 0;
    request.has_standby = random() % 2 == 0;
    request.visit_s = 1.4e-3;
    request.links.bytes_per_s = 0.1e9 * (1 << random() % 8);

    const Plan plan = choose_plan(model, request);
    rank_counts.insert(plan.division.ranks);
    const std::vector<std::uint32_t> ids = plan.die_ids();
    EXPECT_THAT(std::set(ids.begin(), ids.end()), SizeIs(ids.size()));
    for (const Placement& each : plan.placements) {
      EXPECT_LE(each.footprint.total() + request.reserve_bytes, each.die.free_bytes);
    }
    request.rank_counts = {1};
    const Plan layers = choose_plan(model, request);
    EXPECT_LE(turn_seconds(model, request, plan), turn_seconds(model, request, layers));
    EXPECT_GE(plan.capacity.context, std::min(layers.capacity.context, kAmpleContext));
  }
  EXPECT_THAT(rank_counts, SizeIs(Ge(3)));
}

}  // namespace
}  // namespace diemux::split
