// What the die does with steps. Its arithmetic meets the oracles in tests/e2e/test_accuracy.py.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>

#include "kernels/cpu/cpu_die.h"
#include "kernels/ops/ring.h"
#include "model/arch/model.h"
#include "model/synth/synth.h"

namespace {
std::atomic<std::size_t> allocations;
}

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept {
  std::free(memory);
}
void operator delete(void* memory, std::size_t) noexcept {
  std::free(memory);
}

namespace diemux::kernels::cpu {
namespace {

using Logits = std::vector<float>;
using Tokens = std::vector<std::uint32_t>;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Capacity kCapacity{
    .kv_pages = 6, .states = 3, .context = 512, .step_rows = 300, .step_outputs = 8};

// It has every operation.
const arch::Model& model() {
  static const arch::Model tiny = [] {
    const std::string path = testing::TempDir() + "cpu_test_" + std::to_string(getpid()) + ".gguf";
    synth::write_model({.shape = "tiny-qwen35moe", .quant = "Q4_K_M"}, path);
    arch::Model opened(path);
    unlink(path.c_str());
    return opened;
  }();
  return tiny;
}

Tokens random_tokens(std::size_t count, std::uint32_t seed) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (std::uint32_t& token : tokens) token = random() % model().facts().vocabulary;
  return tokens;
}

struct Sequence {
  std::vector<std::uint16_t> pages{0, 1};
  std::uint32_t state = 0;
  std::uint32_t position = 0;

  SpanInput next(std::span<const std::uint32_t> tokens) {
    position += tokens.size();
    return {.tokens = tokens,
            .position = static_cast<std::uint32_t>(position - tokens.size()),
            .state = state,
            .pages = pages,
            .output_count = 1,
            .sampling = {.temperature = 1, .top_p = 0.9F, .wants_logprob = 1, .wants_logits = 1}};
  }
};

// The model on one, two or four dies.
struct Rig {
  explicit Rig(std::uint32_t stages = 1, const Options& options = {.threads = 1})
      : shape{kCapacity, stages, model().facts().width, model().facts().vocabulary, 2, true} {
    const std::uint32_t layers = model().facts().layers / stages;
    for (std::uint32_t index = 0; index < stages; ++index) {
      const arch::Stage stage = model().stage({index * layers, layers}, index, stages, kCapacity);
      Die& die = *dies.emplace_back(open_die(options));
      die.share(lease, ring);
      die.share(lease, staging);
      die.load(lease, deserialize(serialize(stage.program)), ring.data(), layout);
      for (TensorId id = 0; id < std::ssize(stage.program.tensors); ++id) {
        const Tensor& tensor = stage.program.tensors[id];
        const std::uint32_t rows = tensor.rows * tensor.experts;
        stage.read_rows(id, 0, rows,
                        {staging.data(), rows * row_bytes(tensor.type, tensor.columns)});
        die.queue_upload(lease, {id, 0, rows, staging.data()});
      }
    }
  }

  void write(std::initializer_list<SpanInput> spans,
             std::initializer_list<StateCommand> commands = {}) {
    writer.write(++number, kind, spans, commands);
  }
  StepStatus run(std::uint32_t stage) {
    dies[stage]->queue_step(lease, {kind, kCapacity.step_rows});
    return reader.status(number, stage).value();
  }
  void step(std::initializer_list<SpanInput> spans,
            std::initializer_list<StateCommand> commands = {}) {
    write(spans, commands);
    for (std::uint32_t stage = 0; stage < dies.size(); ++stage) {
      ASSERT_EQ(run(stage), StepStatus::kOk);
    }
  }
  Logits logits(std::uint32_t output = 0) const {
    EXPECT_EQ(reader.predictions(number).value()[output].status, PredictionStatus::kOk);
    const std::span<const float> row = reader.logits(number, output);
    return {row.begin(), row.end()};
  }
  // The last token's logits.
  Logits feed(Sequence sequence, std::span<const std::uint32_t> tokens, std::size_t chunk = 300) {
    for (std::size_t done = 0; done < tokens.size(); done += chunk) {
      step({sequence.next(tokens.subspan(done, std::min(chunk, tokens.size() - done)))});
    }
    return logits();
  }
  std::byte* mailbox() { return &ring[number % layout.depth * layout.mailbox_bytes]; }

  const Lease lease = Lease::permanent();
  RingShape shape;
  RingLayout layout = ring_layout(shape);
  std::vector<std::byte> ring = std::vector<std::byte>(ring_bytes(layout));
  std::vector<std::byte> staging = std::vector<std::byte>(1 << 20);
  StepWriter writer{ring, shape};
  StepReader reader{ring, shape};
  std::vector<std::unique_ptr<Die>> dies;
  std::uint32_t number = 0;
  RowKind kind = RowKind::kPrefill;
};

TEST(CpuDie, LogitsDoNotDependOnHowTheyWereComputed) {
  const Tokens tokens = random_tokens(kPageTokens + 14, 1);
  const Logits expected = Rig().feed({}, tokens);
  ASSERT_NE(expected, Rig().feed({}, std::span(tokens).subspan(1)));
  EXPECT_EQ(Rig(1, {.threads = 5}).feed({}, tokens), expected);
  EXPECT_EQ(Rig(1, {.threads = 1, .allow_avx2 = false}).feed({}, tokens), expected);
  EXPECT_EQ(Rig(4).feed({}, tokens, 37), expected);
  EXPECT_EQ(Rig().feed({.pages = {5, 2}, .state = 2}, tokens, 1), expected);
}

TEST(CpuDie, BatchMatesChangeNothing) {
  const Tokens first = random_tokens(20, 1);
  const Tokens second = random_tokens(9, 2);
  Rig rig(2);
  Sequence a;
  Sequence b{.pages = {3}, .state = 1};
  rig.step({a.next(std::span(first).first(12))});
  rig.step({b.next(std::span(second).first(8)), a.next(std::span(first).subspan(12, 7))});
  rig.kind = RowKind::kDecode;
  rig.step({a.next(std::span(first).last(1)), b.next(std::span(second).last(1))});
  EXPECT_EQ(rig.logits(0), Rig().feed({}, first));
  EXPECT_EQ(rig.logits(1), Rig().feed({}, second));
}

TEST(CpuDie, ASnapshotAndAPageCopyResumeAPrefix) {
  const Tokens tokens = random_tokens(12, 1);
  const std::span<const std::uint32_t> tail = std::span(tokens).subspan(10);
  Rig rig(2);
  rig.feed({}, std::span(tokens).first(10));
  rig.step({}, {{StateAction::kCopyState, 0, 2}, {StateAction::kCopyPage, 0, 4}});
  const Logits expected = rig.feed({.position = 10}, tail);
  EXPECT_NE(rig.feed({.position = 10}, tail), expected) << "a recurrent state cannot be rewound";

  rig.feed({}, random_tokens(15, 2));
  Sequence resumed{.pages = {4}, .state = 1, .position = 10};
  rig.step({resumed.next(tail)}, {{StateAction::kCopyState, 2, 1}});
  EXPECT_EQ(rig.logits(), expected);
}

TEST(CpuDie, ANanIsFlaggedAndDoesNotOutliveItsSequence) {
  const Tokens tokens{1, 2, 3};
  Rig rig;
  const Logits expected = rig.feed({}, tokens);
  const Tensor table = model().stage({0, 1}, 0, 2, kCapacity).program.tensors[0];
  std::fill(rig.staging.begin(), rig.staging.end(), std::byte{0xFF});
  rig.dies[0]->queue_upload(rig.lease, {0, table.rows - kTileRows, kTileRows, rig.staging.data()});

  const Tokens poisoned{table.rows - 1, 2, 3, 4, 5};
  rig.step({Sequence().next(poisoned), Sequence{.pages = {3}, .state = 1}.next(tokens)});
  EXPECT_EQ(rig.reader.predictions(rig.number).value()[0].status, PredictionStatus::kNotFinite);
  EXPECT_EQ(rig.logits(1), expected);
  EXPECT_EQ(rig.feed({}, tokens), expected);
}

TEST(CpuDie, ReportsDamagedAndStaleSteps) {
  const Tokens tokens{1, 2, 3};
  Rig rig(4);
  const Logits expected = rig.feed({}, tokens);
  const auto statuses = [&rig](std::initializer_list<std::uint32_t> stages) {
    std::vector<StepStatus> found;
    for (const std::uint32_t stage : stages) found.push_back(rig.run(stage));
    return found;
  };
  using enum StepStatus;

  for (const std::size_t offset : {sizeof(StepControl), offsetof(StepControl, row_count) + 3}) {
    rig.write({Sequence().next(tokens)});
    rig.mailbox()[offset] ^= std::byte{0x40};
    EXPECT_THAT(statuses({0, 1, 2, 3}), testing::Each(kBadControl));
  }

  rig.write({Sequence().next(tokens)});
  EXPECT_EQ(rig.run(0), kOk);
  rig.mailbox()[rig.layout.residual + 3ULL * 4 * rig.layout.width - 1] ^= std::byte{1};
  EXPECT_THAT(statuses({1, 2, 3}),
              testing::ElementsAre(kBadHandOff, kUpstreamFailed, kUpstreamFailed));

  rig.write({Sequence().next(tokens)});
  EXPECT_THAT(statuses({0, 1, 3, 2}), testing::ElementsAre(kOk, kOk, kBadHandOff, kOk));

  ++rig.number;  // Its mailbox still holds an older step.
  EXPECT_THAT(statuses({0, 1, 2, 3}), testing::Each(kBadControl));
  EXPECT_EQ(rig.feed({}, tokens), expected);
}

TEST(CpuDie, AStepAllocatesNothing) {
  const Tokens tokens = random_tokens(40, 1);
  Rig rig(2, {.threads = 3});
  Sequence sequence;
  const std::size_t before = allocations;
  rig.step({sequence.next(tokens)}, {{StateAction::kCopyState, 0, 1}});
  EXPECT_EQ(allocations, before);
  EXPECT_GT(before, 0U);
}

TEST(CpuDie, ProfilingTimesEachOperationOfARealStep) {
  const Tokens tokens{1, 2, 3};
  Rig rig;
  rig.write({Sequence().next(tokens)});
  const std::vector<double> seconds = rig.dies[0]->profile_step(rig.lease, {rig.kind, 3});
  EXPECT_EQ(seconds.size(), model().stage({0, 4}, 0, 1, kCapacity).labels.size());
  EXPECT_THAT(seconds, testing::Each(testing::Gt(0)));
  EXPECT_EQ(rig.logits(), Rig().feed({}, tokens));
}

TEST(CpuDie, AllocatesItsFootprintAndNoMoreThanItHas) {
  const std::uint64_t bytes = footprint(model().stage({0, 4}, 0, 1, kCapacity).program).total();
  const Rig rig(1, {.memory_bytes = bytes + 5});
  EXPECT_EQ(rig.dies[0]->info(rig.lease).allocated_bytes, bytes);
  EXPECT_EQ(rig.dies[0]->info(rig.lease).free_bytes, 5U);
  EXPECT_THAT([&] { Rig(1, {.memory_bytes = bytes - 1}); },
              ThrowsMessage<DieError>(HasSubstr(std::to_string(bytes))));
}

TEST(CpuDie, RefusesUploadsThatAGpuCouldNotTake) {
  Rig rig;
  const std::vector<std::byte> unshared(1 << 16);
  for (const Upload& upload :
       {Upload{9999, 0, 32, rig.staging.data()}, Upload{0, 1, 31, rig.staging.data()},
        Upload{0, 0, 33, rig.staging.data()}, Upload{0, 512, 32, rig.staging.data()},
        Upload{0, 0, 32, unshared.data()}}) {
    EXPECT_THROW(rig.dies[0]->queue_upload(rig.lease, upload), DieError);
  }
}

TEST(CpuDie, EveryCallNeedsTheSlot) {
  Rig rig;
  Die& die = *rig.dies[0];
  const std::atomic<std::uint32_t> holder = 1;
  const Lease lapsed(holder, 0);
  EXPECT_THROW(die.info(lapsed), SlotViolation);
  EXPECT_THROW(die.share(lapsed, {}), SlotViolation);
  EXPECT_THROW(die.load(lapsed, {}, nullptr, {}), SlotViolation);
  EXPECT_THROW(die.queue_upload(lapsed, {}), SlotViolation);
  EXPECT_THROW(die.queue_mark(lapsed, nullptr, 0), SlotViolation);
  EXPECT_THROW(die.queue_step(lapsed, {RowKind::kDecode, 1}), SlotViolation);
  EXPECT_THROW(die.wait(lapsed), SlotViolation);
  EXPECT_THROW(die.check(lapsed), SlotViolation);
  EXPECT_THROW(die.profile_step(lapsed, {RowKind::kDecode, 1}), SlotViolation);
  EXPECT_THROW(die.measure_ceilings(lapsed), SlotViolation);
  EXPECT_THROW(die.write_pattern(lapsed, 4, 0), SlotViolation);
  EXPECT_THROW(die.count_pattern_errors(lapsed, 0), SlotViolation);
}

TEST(CpuDie, KeepsAPattern) {
  const Lease lease = Lease::permanent();
  const std::unique_ptr<Die> die = open_die({.memory_bytes = 4096});
  die->write_pattern(lease, 4096, 1);
  EXPECT_EQ(die->count_pattern_errors(lease, 1), 0U);
  EXPECT_EQ(die->count_pattern_errors(lease, 2), 1024U);
  EXPECT_THROW(die->write_pattern(lease, 8192, 1), DieError);
}

template <typename Op>
Op& first(Program& program) {
  return std::get<Op>(*std::find_if(program.operations.begin(), program.operations.end(),
                                    [](auto& op) { return std::holds_alternative<Op>(op); }));
}

TEST(Program, ValidationNamesTheOperation) {
  const auto refuses = [](const char* words, void (*spoil)(Program&)) {
    Program program = model().stage({0, 4}, 0, 1, kCapacity).program;
    spoil(program);
    EXPECT_THAT([&] { validate(program); }, ThrowsMessage<std::invalid_argument>(HasSubstr(words)));
  };
  refuses("(Embed): unknown tensor", [](Program& p) { first<Embed>(p).table = kNone; });
  refuses("(Project): unknown buffer", [](Program& p) { first<Project>(p).input = 999; });
  refuses("(Project): two projections share",
          [](Program& p) { first<Project>(p).projections[1] = first<Project>(p).projections[0]; });
  refuses("(Project): a matrix is not", [](Program& p) { first<Project>(p).first_column = 32; });
  refuses("(DeltaNet): bad bundles", [](Program& p) { first<DeltaNet>(p).bundled_keys = 7; });
  refuses("(Attention): a buffer has", [](Program& p) { first<Attention>(p).gated = 0; });
  refuses("(DeltaNet): there are no", [](Program& p) { p.capacity.states = 0; });
  refuses("(Experts): `used`", [](Program& p) { first<Experts>(p).used = 13; });
  refuses("ends with Predict", [](Program& p) { p.operations.pop_back(); });
  refuses("tensor 0: the columns", [](Program& p) { p.tensors[0].columns = 48; });
}

// Whatever passes must be safe to lay out, and must survive another round trip.
TEST(Program, DamagedBytesAreRefusedOrStillValid) {
  const std::vector<std::byte> bytes = serialize(model().stage({3, 1}, 1, 2, kCapacity).program);
  for (std::size_t size = 0; size < bytes.size(); size += 7) {
    EXPECT_THROW(deserialize(std::span(bytes).first(size)), std::invalid_argument) << size;
  }
  std::size_t refused = 0;
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    std::vector<std::byte> damaged = bytes;
    damaged[index] ^= std::byte{0x81};
    try {
      const Program program = deserialize(damaged);
      EXPECT_EQ(serialize(program), damaged);
      EXPECT_GT(footprint(program).total(), 0U);
    } catch (const std::invalid_argument&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, bytes.size() / 2);
}

}  // namespace
}  // namespace diemux::kernels::cpu
