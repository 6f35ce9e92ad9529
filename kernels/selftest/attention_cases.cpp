#include <fmt/core.h>

#include "kernels/selftest/case_groups.h"

namespace diemux::kernels::selftest {
namespace {

constexpr std::uint32_t kWidth = 64;

Case finished(Builder& b, std::string_view name, std::uint32_t long_prompt) {
  const KvType type = b.capacity().kv_type;
  const char* type_name = type == KvType::kF32 ? "F32" : type == KvType::kF16 ? "F16" : "Q8_0";
  Case made =
      with_scripts(fmt::format("attention_{}_{}", type_name, name), {b.predict()}, long_prompt);
  // A value on the edge of a step of the cache's type may round either way.
  if (type != KvType::kF32) made.tolerance = type == KvType::kF16 ? 5e-4F : 5e-3F;
  return made;
}

Case plain_case(KvType type, const AttentionShape& shape) {
  Builder b(kWidth);
  b.embed();
  b.attention(type, shape);
  return finished(
      b, fmt::format("{}x{}x{}", shape.kv_heads, shape.heads / shape.kv_heads, shape.head_size),
      shape.long_prompt);
}

Case window_case(KvType type, std::uint32_t window, const AttentionShape& shape) {
  Builder b(kWidth);
  b.embed();
  Attention op = b.attention_inputs(type, shape);
  op.window = window;
  op.sinks = b.vector(shape.heads, {1, 1});
  b.attend(op);
  return finished(b, fmt::format("window{}", window), shape.long_prompt);
}

Case temperature_case(KvType type) {
  constexpr std::uint32_t kPrompt = 66;
  Builder b(kWidth);
  b.embed();
  Attention op = b.attention_inputs(type, {6, 2, 96, 32, kPrompt, true});
  op.temperature = 0.3F;
  op.temperature_period = 20;
  b.attend(op);
  return finished(b, "temperature", kPrompt);
}

// The second operation reads what the first has stored.
Case shared_case(KvType type, std::uint32_t head_size, std::uint32_t window) {
  constexpr std::uint32_t kPrompt = 66;
  constexpr std::uint32_t kHeads = 5;
  Builder b(kWidth);
  b.embed();
  Attention op = b.attention_inputs(type, {kHeads, 1, head_size, head_size, kPrompt, false});
  op.query_norm = b.norm(head_size);
  op.window = window;
  op.normalises_values = 1;
  op.key_norm = b.norm(head_size);
  b.attend(op);
  const Projection query = b.into(kHeads * head_size);
  b.project_normed({query});
  op.query = query.output;
  op.key = op.value = op.key_norm = kNone;
  b.attend(op);
  return finished(b, fmt::format("shared{}", head_size), kPrompt);
}

Case latent_case(KvType type, std::uint32_t latent, std::uint32_t tail) {
  constexpr std::uint32_t kPrompt = 66;
  constexpr std::uint32_t kHeads = 5;
  Builder b(kWidth);
  b.embed();
  b.keep_keys(type, kPrompt);
  const std::vector inputs{b.into(kHeads * 32), b.into(kHeads * tail), b.into(latent),
                           b.into(tail)};
  b.project_normed(inputs);
  const BufferId query = b.buffer(kHeads * latent);
  b.add(ProjectHeads{inputs[0].output, b.matrix(QuantType::kQ8_0, 32, latent, kHeads), query});
  b.attend({.query = query,
            .key = inputs[2].output,
            .output = b.buffer(kHeads * latent),
            .heads = kHeads,
            .kv_heads = 1,
            .head_size = latent,
            .key_norm = b.norm(latent),
            .epsilon = kEpsilon,
            .frequencies = b.frequencies(tail),
            .rotary_size = tail,
            .query_tail = inputs[1].output,
            .key_tail = inputs[3].output});
  return finished(b, fmt::format("latent{}", latent), kPrompt);
}

// Each sequence is one span, in different company.
Case encoder_case() {
  constexpr std::uint32_t kLongest = 131;
  Builder b(kWidth);
  b.embed();
  b.add(AddPlace{b.vector(kPageTokens * kWidth, {}), b.vector(2 * kWidth, {}), 5});
  Attention op = b.attention_inputs(KvType::kF32, {4, 4, 24, 0, kLongest, false});
  op.sees_whole_span = 1;
  b.attend(op);
  Case made = finished(b, "encoder", kLongest);
  made.script = {{RowKind::kPrefill, {{0, kLongest}, {1, 1}, {2, 64}}},
                 {RowKind::kPrefill, {{3, 9}}}};
  made.regrouped = {{RowKind::kPrefill, {{3, 9}, {0, kLongest}}},
                    {RowKind::kPrefill, {{2, 64}}},
                    {RowKind::kPrefill, {{1, 1}}}};
  return made;
}

}  // namespace

void add_attention_cases(std::vector<Case>& cases) {
  for (const KvType type : {KvType::kF32, KvType::kF16, KvType::kQ8_0}) {
    cases.push_back(plain_case(type, {3, 3, 32, 32, 383, false}));
    cases.push_back(plain_case(type, {6, 2, 96, 96, 130, false}));
    cases.push_back(plain_case(type, {9, 1, 256, 64, 130, true}));
    cases.push_back(with_runs(plain_case(type, kRunShape)));
    // The other pairs of a group's size and a head's.
    for (const auto& [group, size] :
         {std::pair{1U, 128U}, {1, 160}, {2, 64}, {4, 256}, {5, 32}, {8, 128}}) {
      cases.push_back(plain_case(type, {group, 1, size, 32, 66, false}));
    }
    // A run's wrong rows go round the end of the ring.
    cases.push_back(with_runs(window_case(type, 40, kRunShape)));
    cases.push_back(temperature_case(type));
    cases.push_back(shared_case(type, 160, 23));
    cases.push_back(shared_case(type, type == KvType::kF32 ? kMaxHeadSize : 288, 0));
    cases.push_back(latent_case(type, kMaxHeadSize, kMaxHeadTail));
  }
  // Heads that fill no slab, and a context so long that the splits have to grow.
  cases.push_back(plain_case(KvType::kF32, {4, 2, 40, 16, 20, true}));
  cases.push_back(plain_case(KvType::kF32, {8, 1, 8, 8, 1290, false}));
  // A prompt that goes round a ring of two pages, and a window of several splits.
  cases.push_back(window_case(KvType::kF32, 150, {9, 1, 32, 8, 700, false}));
  cases.push_back(latent_case(KvType::kF32, 96, 16));
  cases.push_back(encoder_case());
}

}  // namespace diemux::kernels::selftest
