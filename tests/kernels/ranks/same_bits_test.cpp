// Ranks against one die, each in a process of its own.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tests/kernels/rank_play/rank_play.h"
#include "tests/kernels/ranks/dies.h"

namespace diemux::kernels::selftest {
namespace {

struct Setting {
  bool is_cuda;
  Division division;
};

class Ranks : public testing::TestWithParam<Setting> {
 protected:
  static bool agree_with_one_die(const Case& played, Launching launching = Launching::kPlain,
                                 const Division& division = GetParam().division) {
    const auto open = GetParam().is_cuda ? open_cuda : open_cpu;
    return have_same_bits(play_on_ranks(played, {open}),
                          play_on_ranks(played, {open, division, launching}));
  }

  static const Case& case_named(std::string_view name) {
    return *std::ranges::find(all_cases(), name, &Case::name);
  }

  static void expect_agreement(std::initializer_list<std::string_view> names) {
    for (const auto name : names) EXPECT_TRUE(agree_with_one_die(case_named(name))) << name;
  }
};

TEST_P(Ranks, GiveOneDiesBits) {
  EXPECT_TRUE(agree_with_one_die(mixed_case()));
}

TEST_P(Ranks, SumWhatTheirOwnHeadsGive) {
  const Case played = sliced_outputs_case();
  Division division = GetParam().division;
  division.output_cut = OutputCut::kBySlices;
  const auto is_sum = [](const Operation& operation) {
    const auto* exchange = std::get_if<Exchange>(&operation);
    return exchange != nullptr && exchange->kind == ExchangeKind::kSum;
  };
  const Program own = rank_of(played.stages[0].program, division, 0).program;
  EXPECT_EQ(std::ranges::count_if(own.operations, is_sum), 2);
  EXPECT_TRUE(agree_with_one_die(played, Launching::kPlain, division));
}

TEST_P(Ranks, DrawOneDiesTokensWithoutSendingEveryLogit) {
  EXPECT_TRUE(agree_with_one_die(sparse_logits_case()));
}

TEST_P(Ranks, ShareADraftModelAndWaitOnStandby) {
  EXPECT_TRUE(agree_with_one_die(case_named("drafter_model"), Launching::kOnStandby));
}

TEST_P(Ranks, ShareWindowsLatentsAndActivations) {
  expect_agreement({"attention_F32_window40", "attention_F32_latent96", "rows", "experts_biased",
                    "experts_routed", "delta_net_32_adjacent"});
}

// A rank's few query heads would, on their own, have their sums in another order.
TEST_P(Ranks, ShareTheQueriesOfOneKvHead) {
  expect_agreement({"attention_F16_1x9x256", "attention_F32_shared160"});
}

std::vector<Setting> settings() {
  constexpr std::uint32_t kSlowLinkNs = 20'000;  // So that even short rows are staggered.
  std::vector<Setting> all;
  for (const bool is_cuda : {false, true}) {
    for (const std::uint32_t ranks : {2, 4, 8}) {
      all.push_back({is_cuda,
                     {.ranks = ranks,
                      .output_cut = ranks == 4 ? OutputCut::kUncut : OutputCut::kByRows,
                      .packet_ns = ranks < 8 ? kSlowLinkNs : 0}});
      all.push_back({is_cuda,
                     {.ranks = ranks,
                      .has_peers = true,
                      .output_cut = ranks == 2 ? OutputCut::kUncut : OutputCut::kBySlices,
                      .packet_ns = ranks == 8 ? kSlowLinkNs : 0}});
    }
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(, Ranks, testing::ValuesIn(settings()), [](const auto& instance) {
  const Setting& setting = instance.param;
  return fmt::format("{}_{}{}", setting.is_cuda ? "cuda" : "cpu", setting.division.ranks,
                     setting.division.has_peers ? "_peers" : "");
});

}  // namespace
}  // namespace diemux::kernels::selftest
