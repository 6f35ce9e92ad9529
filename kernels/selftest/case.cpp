#include "kernels/selftest/case.h"

#include <fmt/core.h>

#include <array>

#include "kernels/selftest/builder.h"
#include "kernels/selftest/case_groups.h"

namespace diemux::kernels::selftest {
namespace {

Case weight_case(const QuantInfo& info) {
  // Neither width is a whole number of a warp's groups, unless the type's blocks make it one.
  const bool has_long_blocks = info.block_weights > 32;
  const std::uint32_t width = has_long_blocks ? 256 : 96;
  const std::uint32_t hidden = has_long_blocks ? 768 : 608;
  Builder b(width);
  b.embed(info.type);
  const Projection gate = b.into(hidden, info.type);
  const Projection scale = b.into(1, info.type);
  const Projection rider = b.into(64, QuantType::kF32);
  b.project_normed(
      {scale, rider, gate, {b.matrix(info.type, width, hidden), gate.output, Combine::kGate}});
  b.project(rider.output, {b.matrix(QuantType::kF32, 64, width), kResidual, Combine::kAdd});
  b.project(gate.output, {b.matrix(info.type, hidden, width), kResidual, Combine::kAdd,
                          b.vector(width, {0, 0.3F}), scale.output});
  const Projection slice{b.matrix(info.type, hidden, 160), b.buffer(160), Combine::kSlice};
  b.project(gate.output, slice);
  b.project(slice.output, {b.matrix(QuantType::kF32, 160, width), kResidual, Combine::kAdd});
  b.mixture(3, 2, width, {info.type, info.type, info.type});
  return with_scripts(fmt::format("weights_{}", info.name), {b.predict(info.type)}, 70);
}

// Rows too long to stay in shared memory, and a gate of another type than its partner.
Case long_rows_case() {
  constexpr std::uint32_t kHidden = 11 * 1024 + 32;
  Builder b(64);
  b.embed();
  const Projection gate = b.into(kHidden, QuantType::kQ8_0);
  b.project_normed({gate, {b.matrix(QuantType::kQ4_0, 64, kHidden), gate.output, Combine::kGate}});
  b.add(Project{gate.output,
                b.norm(kHidden),
                kEpsilon,
                1,
                {Projection{b.matrix(QuantType::kQ4_0, kHidden, 64), kResidual}}});
  return with_scripts("long_rows", {b.predict()}, 3);
}

Case delta_net_case(const DeltaNetShape& shape, std::string_view suffix = {}) {
  Builder b(64);
  b.embed();
  b.delta_net(shape);
  return with_runs(
      with_scripts(fmt::format("delta_net_{}{}", shape.head_size, suffix), {b.predict()}, 70));
}

Case experts_case(std::uint32_t experts, std::uint32_t used, QuantType up_type) {
  constexpr std::uint32_t kWidth = 160;
  const std::uint32_t hidden = used < 4 ? 288 : 32;
  Builder b(kWidth);
  b.embed();
  b.mixture(experts, used, hidden, {QuantType::kQ4_0, up_type, QuantType::kQ8_0});
  return with_scripts(fmt::format("experts_{}_of_{}", used, experts), {b.predict()}, 70);
}

// More products than a launch holds, with a shared expert and the most experts that there can be.
Case long_chain_case() {
  constexpr std::array kTypes{QuantType::kQ4_0, QuantType::kQ4_0, QuantType::kQ5_0};
  Builder b(64);
  b.embed();
  b.mixture(64, 8, 32, kTypes, 544);
  b.mixture(kMaxExperts, kMaxExpertsUsed, 32, kTypes);
  for (int layer = 0; layer < 6; ++layer) {
    const Projection hidden = b.into(96, QuantType::kQ8_0);
    b.project_normed({hidden});
    b.project(hidden.output, {b.matrix(QuantType::kQ8_0, 96, 64), kResidual, Combine::kAdd});
  }
  return with_scripts("long_chain", {b.predict()}, 5);
}

// Every slice of a sum has columns, and the product has a norm too.
Case slices_case() {
  constexpr std::uint32_t kHidden = 9 * 256 + 32;
  Builder b(160);
  b.embed();
  const Projection hidden = b.into(kHidden, QuantType::kQ8_0);
  b.project_normed({hidden});
  b.add(Project{hidden.output,
                b.norm(kHidden),
                kEpsilon,
                1,
                {Projection{b.matrix(QuantType::kQ4_0, kHidden, 160), kResidual, Combine::kAdd,
                            b.vector(160, {0, 0.3F})}}});
  return with_scripts("slices", {b.predict()}, 70);
}

// Two slices of a product in one launch, one of them too long to be staged at once.
Case own_slices_case() {
  Builder b(64);
  b.embed();
  const Projection hidden = b.into(2848 + 256, QuantType::kQ8_0);
  b.project_normed({hidden});
  const std::array terms{b.buffer(96), b.buffer(96)};
  b.project(hidden.output, {b.matrix(QuantType::kQ4_0, 2848, 96), terms[0], Combine::kSlice});
  b.add(Project{.input = hidden.output,
                .count = 1,
                .projections = {{{b.matrix(QuantType::kQ4_0, 256, 96), terms[1], Combine::kSlice}}},
                .first_column = 2848});
  for (const BufferId term : terms) {
    b.project(term, {b.matrix(QuantType::kF32, 96, 64), kResidual, Combine::kAdd});
  }
  return with_scripts("own_slices", {b.predict()}, 5);
}

Case sampling_case() {
  constexpr std::uint32_t kTokens = 9001;
  Builder b(32);
  b.capacity().step_rows = b.capacity().step_outputs = 16;  // Keeps the ring small.
  b.embed(QuantType::kF32, kTokens);
  Case made = with_scripts("sampling", {b.predict(QuantType::kF32, kTokens)}, 5);
  std::vector<std::uint32_t> some_tokens((kTokens + 31) / 32, 0x10000420);
  std::vector<Adjustment> adjustments;
  for (std::uint32_t token = 0; token < kTokens; token += 3) {
    adjustments.push_back({token, 1.3F, static_cast<float>(token % 7) * 0.2F});
  }
  made.draws = {
      {{.seed = 1, .temperature = 1}},
      {{.seed = 2, .temperature = 0.2F, .top_p = 0.6F}},
      {{.seed = 3, .temperature = 2, .top_p = 0.7F, .top_k = 9}},
      {{.seed = 4, .temperature = 1, .min_p = 0.4F, .wants_logprob = 1}},
      {{.wants_logprob = 1, .top_logprobs = kMaxTopLogprobs}, adjustments},
      {{.seed = 5, .temperature = 1, .top_k = 3}, adjustments, some_tokens},
      {{}, {}, std::vector<std::uint32_t>(some_tokens.size(), 0)},
  };
  return with_runs(made);
}

Case hand_off_case() {
  std::vector<Stage> stages;
  for (std::uint32_t index = 0; index < 3; ++index) {
    Builder b(1056);
    if (index == 0) b.embed();
    const Projection narrow = b.into(32);
    b.project_normed({narrow});
    b.project(narrow.output, {b.matrix(QuantType::kF32, 32, 1056), kResidual, Combine::kAdd});
    stages.push_back(index == 2 ? b.predict() : b.stage());
    stages.back().program.stage = index;
    stages.back().program.stage_count = 3;
  }
  return with_scripts("hand_off", stages, 20);
}

Case mtp_case() {
  constexpr std::uint32_t kWidth = 64;
  Builder b(kWidth);
  b.embed();
  b.delta_net({32});
  b.predict();
  const BufferId trunk = b.begin_drafter(kWidth);
  const Join join{b.buffer(kWidth), trunk,          b.buffer(2 * kWidth), b.norm(kWidth),
                  b.norm(kWidth),   b.norm(kWidth), b.norm(kWidth),       kEpsilon};
  b.add(Embed{b.matrix(QuantType::kF32, kWidth, kVocabulary), join.embedding});
  b.add(join);
  b.expose(join.output);
  b.attention(KvType::kF32, kRunShape);
  b.mixture(5, 2, 32, {QuantType::kQ8_0, QuantType::kQ8_0, QuantType::kQ8_0}, 32);
  return with_runs(with_scripts("drafter_mtp", {b.predict()}, kRunShape.long_prompt));
}

Case draft_model_case() {
  Builder b(64);
  b.embed();
  b.predict();
  b.begin_drafter(96);
  b.embed();
  b.attention(KvType::kF32, {2, 1, 32, 32, 20, false});
  b.delta_net({32});
  return with_runs(with_scripts("drafter_model", {b.predict()}, 20));
}

std::vector<Case> make_cases() {
  std::vector<Case> cases{hand_off_case(), sampling_case(), long_rows_case(),   long_chain_case(),
                          slices_case(),   mtp_case(),      draft_model_case(), own_slices_case()};
  for (const QuantInfo& info : kQuantTypes) cases.push_back(weight_case(info));
  add_attention_cases(cases);
  add_row_cases(cases);
  for (const std::uint32_t head_size : {32, 64, 128}) cases.push_back(delta_net_case({head_size}));
  cases.push_back(delta_net_case({.head_size = 32, .has_adjacent_values = 1}, "_adjacent"));
  cases.push_back(delta_net_case(
      {.head_size = 32, .bundled_keys = 2, .key_heads = 4, .value_heads = 12}, "_bundled"));
  cases.push_back(experts_case(5, 3, QuantType::kQ4_0));
  cases.push_back(experts_case(70, 9, QuantType::kQ8_0));
  cases.push_back(experts_case(4, 1, QuantType::kQ4_0));
  return cases;
}

}  // namespace

const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = make_cases();
  return cases;
}

}  // namespace diemux::kernels::selftest
