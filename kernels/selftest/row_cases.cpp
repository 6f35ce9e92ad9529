#include "kernels/selftest/case_groups.h"

namespace diemux::kernels::selftest {
namespace {

constexpr std::uint32_t kWidth = 160;
constexpr std::uint32_t kPrompt = 20;

// With gates and ups that reach beyond the clamp.
void add_activated(Builder& b, Activation activation, bool has_up) {
  constexpr std::uint32_t kHidden = 288;
  std::vector inputs{b.into(kHidden)};
  if (has_up) inputs.push_back(b.into(kHidden));
  for (Projection& input : inputs) input.bias = b.vector(kHidden, {0, 4});
  b.project_normed(inputs);
  b.add(Activate{activation, inputs[0].output, has_up ? inputs[1].output : kNone});
  const Projection down{b.matrix(QuantType::kF32, kHidden, kWidth), b.buffer(kWidth)};
  b.project(inputs[0].output, down);
  b.add(Rescale{.input = down.output,
                .output = kResidual,
                .norm = NormKind::kRms,
                .epsilon = kEpsilon,
                .weight = b.norm(kWidth),
                .addend = kResidual,
                .scale = b.vector(1, {.values = {0.7F}})});
}

Case rows_case() {
  constexpr std::uint32_t kGroupSize = 1056;
  Builder b(kWidth);
  b.embed();
  b.add(Rescale{.input = kResidual, .output = kResidual, .factor = 1.5F});
  for (const Activation activation :
       {Activation::kSilu, Activation::kTanhGelu, Activation::kClampedSilu}) {
    add_activated(b, activation, true);
  }
  add_activated(b, Activation::kErfGelu, false);

  const Projection groups{b.matrix(QuantType::kQ8_0, kWidth, 2 * kGroupSize),
                          b.buffer(2 * kGroupSize), Combine::kStore,
                          b.vector(2 * kGroupSize, {2, 1})};
  const Projection gate = b.into(96);
  b.project_normed({groups, gate});
  b.add(Rescale{.input = groups.output,
                .output = groups.output,
                .norm = NormKind::kLayer,
                .epsilon = kEpsilon,
                .weight = b.norm(kGroupSize),
                .bias = b.vector(kGroupSize, {0, 0.3F}),
                .groups = 2});
  b.add(Activate{Activation::kTanhGelu, gate.output, groups.output, kGroupSize - 40});
  b.expose(gate.output);
  return with_scripts("rows", {b.predict(QuantType::kF32, kVocabulary, 2)}, kPrompt);
}

// After its router.
Experts experts_for(Builder& b, std::uint32_t count, std::uint32_t used, std::uint32_t hidden) {
  const Projection router = b.into(count);
  b.project_normed({router});
  return {router.output,
          b.norm(kWidth),
          kEpsilon,
          used,
          b.matrix(QuantType::kMXFP4, kWidth, hidden, count),
          b.matrix(QuantType::kMXFP4, kWidth, hidden, count),
          b.matrix(QuantType::kQ8_0, hidden, kWidth, count)};
}

Case biased_experts_case() {
  constexpr std::uint32_t kExperts = 7;
  constexpr std::uint32_t kHidden = 288;
  Builder b(kWidth);
  b.embed();
  Experts op = experts_for(b, kExperts, 4, kHidden);
  op.activation = Activation::kClampedSilu;
  op.gate_bias = b.vector(kExperts * kHidden, {0, 4});
  op.up_bias = b.vector(kExperts * kHidden, {0, 4});
  op.down_bias = b.vector(kExperts * kWidth, {0, 3});
  b.add(op);
  return with_scripts("experts_biased", {b.predict()}, kPrompt);
}

Case routed_experts_case() {
  constexpr std::uint32_t kExperts = 70;
  Builder b(kWidth);
  b.embed();
  Experts stored = experts_for(b, 5, 3, 64);
  // It runs beside the router.
  const Projection dense = b.into(kWidth, QuantType::kQ4_0);
  b.project_normed({dense});
  stored.activation = Activation::kTanhGelu;
  stored.output = b.buffer(kWidth);
  stored.combine = Combine::kStore;
  stored.is_routed = 1;
  b.add(Route{.scores = stored.scores,
              .used = stored.used,
              .scales = b.vector(5, {.values = {1, -2, 0, 0.5F, 3}})});
  b.add(stored);
  b.add(Rescale{dense.output, dense.output, NormKind::kRms, kEpsilon});
  b.add(Rescale{.input = stored.output, .output = dense.output, .addend = dense.output});
  b.add(Rescale{dense.output, kResidual, NormKind::kRms, kEpsilon, kNone, kNone, kResidual});
  b.add(Rescale{.input = kResidual, .output = kResidual, .factor = 0.5F});

  Experts added = experts_for(b, kExperts, 9, 32);
  added.is_routed = 1;
  b.add(Route{added.scores, added.used, Gating::kSigmoid, b.vector(kExperts, {0, 0.3F}), kNone,
              1.8F});
  b.add(added);
  return with_scripts("experts_routed", {b.predict()}, kPrompt);
}

}  // namespace

void add_row_cases(std::vector<Case>& cases) {
  cases.insert(cases.end(), {rows_case(), biased_experts_case(), routed_experts_case()});
}

}  // namespace diemux::kernels::selftest
