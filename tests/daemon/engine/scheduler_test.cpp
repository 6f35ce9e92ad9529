#include <gmock/gmock.h>

#include <cstdlib>
#include <new>
#include <random>

#include "daemon/engine/lookup.h"
#include "tests/daemon/engine/fake_rig.h"

namespace {
std::size_t allocations = 0;
}

void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept {
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}

namespace diemux::engine {
namespace {

using kernels::RowKind;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::uint32_t> rows_in_flight(const FakeRig& rig, RowKind kind) {
  std::vector<std::uint32_t> rows;
  for (const FakeRig::Flight& flight : rig.flights) {
    if (flight.kind == kind) rows.push_back(flight.rows);
  }
  return rows;
}

TEST(Scheduler, EndsAtAStopTokenOrTheContext) {
  FakeRig rig(settings(1, 0));
  const std::vector<Token> expected = reply_alone(text(1, 10), 3);
  const RequestId stopped = rig.submit({.prompt = text(1, 10), .stop_tokens = {expected[2]}});
  const RequestId nearly_full = rig.submit(text(2, 250), 100);
  const RequestId full = rig.submit(text(3, 256), 100);
  rig.drain();
  EXPECT_EQ(rig.results[stopped].outcome, Outcome::kStopToken);
  EXPECT_EQ(rig.results[stopped].reply, expected);
  rig.expect_whole(nearly_full, 6);
  rig.expect_whole(full, 1);
  EXPECT_THROW(rig.submit(text(4, 257)), std::invalid_argument);
  EXPECT_THROW(rig.submit(std::vector<Token>{kVocabulary}), std::invalid_argument);
}

TEST(Scheduler, SpreadsStreamsEvenlyOverTheDies) {
  FakeRig rig(settings(64, 0, 4));
  for (std::uint32_t user = 0; user < 8; ++user) rig.submit(text(user, 5), 100);
  for (int i = 0; i < 30; ++i) rig.advance();
  rig.fill();
  EXPECT_THAT(rows_in_flight(rig, RowKind::kDecode), ElementsAre(2, 2, 2, 2));
}

TEST(Scheduler, BatchesAllStreamsWithoutOverlap) {
  FakeRig rig(settings(64, 0));
  for (std::uint32_t user = 0; user < 7; ++user) {
    rig.submit(text(user, 5), 100);
    rig.advance();
  }
  for (int i = 0; i < 10; ++i) rig.advance();
  rig.fill();
  EXPECT_THAT(rows_in_flight(rig, RowKind::kDecode), ElementsAre(7));
}

TEST(Scheduler, KeepsAChunkOnEveryDie) {
  FakeRig rig(settings(64, 0, 4));
  rig.submit(text(1, 16000));
  rig.fill();
  EXPECT_THAT(rows_in_flight(rig, RowKind::kPrefill), ElementsAre(512, 512, 512, 512, 512));
}

TEST(Scheduler, CutsAShortPromptFinerUnlessSmallChunksCostAsMuch) {
  SchedulerSettings dense = settings(64, 0, 4);
  SchedulerSettings sparse = dense;
  sparse.chunk_costs = {{128, 0.4}, {256, 0.45}, {512, 0.53}};
  for (const auto& [limits, rows] : {std::pair{dense, 128}, {sparse, 512}}) {
    FakeRig rig(limits);
    rig.submit(text(1, 1024));
    rig.fill();
    EXPECT_EQ(rows_in_flight(rig, RowKind::kPrefill).front(), rows);
  }
}

TEST(Scheduler, ALongPromptStallsNeitherStreamsNorShortPrompts) {
  FakeRig rig(settings(64, 0));
  const RequestId stream = rig.submit(text(1, 5), 1000);
  rig.advance();
  const RequestId long_prompt = rig.submit(text(2, 8000));
  const RequestId short_prompt = rig.submit(text(3, 40));
  while (rig.now_s < 20) {
    const double start_s = rig.now_s;
    const std::size_t length = rig.results[stream].reply.size();
    while (rig.results[stream].reply.size() == length) rig.advance();
    EXPECT_LT(rig.now_s - start_s, 0.5);
  }
  rig.expect_whole(short_prompt, 4);
  EXPECT_TRUE(rig.results[long_prompt].reply.empty());
  EXPECT_GT(rig.scheduler.counts().prefill_rows, 1500);
}

TEST(Scheduler, RepliesWithoutALimitShareAPoolOfOneContext) {
  FakeRig rig(settings(9, 4));
  for (std::uint32_t user = 0; user < 3; ++user) rig.submit(text(user, 200), UINT32_MAX);
  EXPECT_EQ(rig.scheduler.counts().running, 3);
  rig.drain();
  EXPECT_GT(rig.scheduler.counts().preemptions, 0);
  for (RequestId id = 1; id <= 3; ++id) rig.expect_whole(id, 9 * 256 - 200);
}

TEST(Scheduler, ClientsTakeTurnsInABoundedQueue) {
  SchedulerSettings narrow = settings(4, 0);
  narrow.max_running = 1;
  narrow.max_waiting = 3;
  FakeRig rig(narrow);
  const auto submit = [&rig](std::uint64_t client) {
    return rig.submit({.client = client, .prompt = text(1, 5), .max_tokens = 2});
  };
  for (int i = 0; i < 4; ++i) ASSERT_NE(submit(1), 0);
  EXPECT_EQ(submit(1), 0);
  const RequestId second = submit(2);
  EXPECT_EQ(submit(2), 0);
  const RequestId third = submit(3);
  const RequestId fourth = submit(4);
  EXPECT_EQ(submit(5), 0);
  rig.drain();
  EXPECT_THAT(rig.started, ElementsAre(1, 2, second, third, fourth, 3, 4));
}

TEST(Scheduler, CancellingFreesAPlaceAtOnce) {
  FakeRig rig(settings(4, 1));
  const RequestId first = rig.submit(text(1, 900));
  const RequestId second = rig.submit(text(2, 900));
  rig.fill();
  EXPECT_FALSE(rig.results[second].cached);
  rig.scheduler.cancel(first);
  EXPECT_EQ(rig.results[first].outcome, Outcome::kCancelled);
  EXPECT_EQ(rig.results[second].cached, 0);
  rig.drain();
  rig.expect_whole(second, 4);
}

TEST(Scheduler, NanFailsOneRequestAndDropsItsCache) {
  FakeRig rig(settings(16, 0));
  rig.ask(text(2, 300));
  const RequestId poisoned = rig.submit(text(1, 300));
  const RequestId neighbour = rig.submit(text(3, 10));
  rig.fill();
  ASSERT_EQ(rig.flights.front().predictions.size(), 2);
  rig.flights.front().predictions[1].status = kernels::PredictionStatus::kNotFinite;
  rig.drain();
  EXPECT_EQ(rig.results[poisoned].outcome, Outcome::kFailed);
  EXPECT_THAT(rig.results[poisoned].reason, HasSubstr("NaN"));
  rig.expect_whole(neighbour, 4);
  EXPECT_EQ(rig.ask(text(1, 300)), 0);
  EXPECT_EQ(rig.ask(text(2, 300)), 299);
}

TEST(Scheduler, NanDropsThePageThatWasCopied) {
  FakeRig rig(settings(16, 0));
  rig.ask(text(1, 100));
  const RequestId poisoned = rig.submit(text(1, 100));
  rig.fill();
  ASSERT_EQ(rig.results[poisoned].cached, 99);
  rig.flights.front().predictions[0].status = kernels::PredictionStatus::kNotFinite;
  rig.drain();
  EXPECT_EQ(rig.ask(text(1, 100)), 0);
}

TEST(Scheduler, AFailedStepCostsNoToken) {
  for (const std::uint32_t states : {0, 3}) {
    FakeRig rig(settings(8, states));
    const RequestId first = rig.submit(text(1, 600), 20);
    const RequestId second = rig.submit(text(2, 100), 20);
    for (int fault = 0; fault < 2; ++fault) {
      for (int step = 0; step < 8; ++step) rig.advance();
      rig.fill();
      rig.scheduler.fail_step("a damaged hand-off");
      rig.flights.pop_front();
    }
    EXPECT_FALSE(rig.results[first].reply.empty());
    rig.drain();
    rig.expect_whole(first, 20);
    rig.expect_whole(second, 20);
    EXPECT_EQ(rig.scheduler.counts().faults, 2);
    EXPECT_EQ(rig.scheduler.counts().resumptions, 4);
  }
}

TEST(Scheduler, TheThirdFaultFailsWhatRunsAndSparesWhatWaits) {
  FakeRig rig(settings(4, 0));
  const RequestId running = rig.submit(text(1, 1000));
  const RequestId waiting = rig.submit(text(2, 1000));
  const auto lose_dies = [&](const std::optional<std::string>& fault) {
    rig.fill();
    rig.scheduler.pause(fault);
    rig.flights.clear();
    rig.scheduler.resume(settings(4, 0));
  };
  lose_dies("a crash");
  lose_dies(std::nullopt);
  lose_dies("a crash");
  EXPECT_FALSE(rig.results[running].outcome);
  lose_dies("a hang");
  rig.drain();
  EXPECT_EQ(rig.results[running].outcome, Outcome::kFailed);
  EXPECT_EQ(rig.results[running].reason, "the request was running at 3 faults. The last: a hang");
  rig.expect_whole(waiting, 4);
}

TEST(Scheduler, PausedRequestsLeaveTheQueuesPlacesToNewOnes) {
  SchedulerSettings one_place = settings(8, 0);
  one_place.max_waiting = 1;
  FakeRig rig(one_place);
  const RequestId first = rig.submit(text(1, 10));
  const RequestId second = rig.submit(text(2, 10));
  rig.scheduler.pause("a crash");
  const RequestId third = rig.submit(text(3, 10));
  EXPECT_EQ(rig.submit(text(4, 10)), 0);
  EXPECT_FALSE(rig.advance());
  rig.scheduler.resume(one_place);
  rig.drain();
  for (const RequestId id : {first, second, third}) rig.expect_whole(id, 4);
}

TEST(Scheduler, ASmallerContextEndsOnlyWhatOutgrowsIt) {
  FakeRig rig(settings(8, 0));
  const RequestId too_long = rig.submit(text(1, 300), 50);
  const RequestId cut = rig.submit(text(2, 250), 50);
  const RequestId fitting = rig.submit(text(3, 100), 50);
  while (rig.results[cut].reply.size() < 2) rig.advance();
  rig.scheduler.pause("a crash");
  rig.flights.clear();
  EXPECT_GE(rig.scheduler.counts().longest, 300);
  rig.scheduler.resume(settings(1, 0));
  rig.drain();
  EXPECT_EQ(rig.results[too_long].outcome, Outcome::kFailed);
  rig.expect_whole(cut, 6);
  rig.expect_whole(fitting, 50);
}

class CountingConstraint : public Constraint {
 public:
  std::span<const std::uint32_t> mask() override { return mask_; }
  void accept(Token /*token*/) override {
    if (++mask_[0] == 200) throw std::runtime_error("off the grammar");
  }
  void roll_back(std::uint32_t tokens) override { mask_[0] -= tokens; }

 private:
  std::array<std::uint32_t, (kVocabulary + 31) / 32> mask_{};
};

class StalledConstraint : public CountingConstraint {
 public:
  explicit StalledConstraint(std::uint32_t ready_masks) : ready_masks_(ready_masks) {}

  bool is_ready() override { return ready_masks_ > 0 && ready_masks_-- > 0; }
  std::span<const std::uint32_t> mask() override { return {}; }

 private:
  std::uint32_t ready_masks_;
};

TEST(Scheduler, OnlyItsOwnReplyWaitsForAMask) {
  for (const std::uint32_t ready_masks : {0U, 3U}) {
    FakeRig rig(settings(8, 4));
    const RequestId stalled = rig.submit(
        {.prompt = text(1, 20), .constraint = std::make_unique<StalledConstraint>(ready_masks)});
    const RequestId plain = rig.submit(text(2, 20), 50);
    rig.drain();
    rig.expect_whole(plain, 50);
    EXPECT_EQ(rig.results[stalled].reply.size(), ready_masks);
    rig.scheduler.cancel(stalled);
    EXPECT_EQ(rig.results[stalled].outcome, Outcome::kCancelled);
  }
}

class LastOutcome : public Observer {
 public:
  void on_start(RequestId, std::uint32_t) override {}
  void on_token(RequestId, const kernels::Prediction&, DraftCounts) override {}
  void on_end(RequestId, Outcome, std::string_view why) override { reason = why; }
  std::string reason;
};

TEST(Scheduler, DecodingFollowsTheConstraintAndAllocatesNothing) {
  LastOutcome observer;
  Scheduler scheduler(settings(8, 4), observer);
  ASSERT_TRUE(scheduler.submit({.prompt = text(1, 200),
                                .branch_points = {1},
                                .penalties = {.frequency = 1},
                                .constraint = std::make_unique<CountingConstraint>()}));
  std::size_t before = 0;
  for (std::uint32_t token = 0; token < 200; ++token) {
    if (token == 1) before = allocations;
    const std::optional<Step> step = scheduler.next_step(0);
    ASSERT_TRUE(step && step->spans[0].filters[0].mask[0] == token);
    ASSERT_TRUE(step->spans[0].filters[0].adjustments.size() == token);
    if (token == 199) {
      EXPECT_EQ(allocations, before);
    }
    const kernels::Prediction prediction{.chosen = {token}};
    scheduler.finish_step({&prediction, 1}, 0);
  }
  EXPECT_EQ(observer.reason, "off the grammar");
}

TEST(Scheduler, GuessingAllocatesNothing) {
  LastOutcome observer;
  SchedulerSettings guessing = settings(8, 4);
  guessing.speculation = {
      .host_drafter = [](auto known, auto most) { return std::make_unique<Lookup>(known, most); },
      .has_die_drafter = true,
      .costs = decode_costs(1)};
  Scheduler scheduler(guessing, observer);
  ASSERT_TRUE(scheduler.submit(
      {.prompt = text(1, 200), .branch_points = {1}, .penalties = {.frequency = 1}}));
  std::array<kernels::Prediction, 2 * kernels::kMaxDecodeRows> predictions{};
  std::size_t before = 0;
  for (std::uint32_t turn = 0; turn < 100; ++turn) {
    if (turn == 1) before = allocations;
    const kernels::SpanInput span = scheduler.next_step(0).value().spans[0];
    const std::uint32_t count = span.output_count + span.draft_passes;
    for (std::uint32_t i = 0; i < count; ++i) {
      predictions.at(i).chosen.token =
          (span.position + i) % 40 == 0 ? turn : (span.position + i) % 9;
    }
    scheduler.finish_step(std::span(predictions).first(count), 0);
  }
  EXPECT_EQ(allocations, before);
  const DraftCounts drafts = scheduler.draft_counts();
  EXPECT_GT(drafts.accepted, 100U);
  EXPECT_GT(drafts.drafted, drafts.accepted);
}

TEST(Adjustments, MatchARecountOfTheWindow) {
  const std::vector<LogitBias> biases = {{3, -5}, {100000, 7}};
  std::mt19937 random(1);
  std::vector<Token> tokens = {3, 4, 4, 99999};
  Adjustments adjustments({.presence = 0.5, .frequency = 0.25, .repetition = 2}, biases, tokens);
  for (std::size_t length = 5; length < kPenaltyWindow + 900; ++length) {
    tokens.push_back(random() % 3000);
    adjustments.advance(tokens);
    if (length % 300 != 5) continue;
    std::map<Token, std::pair<float, float>> expected = {{3, {1, -5}}, {100000, {1, 7}}};
    std::map<Token, int> in_reply;
    for (std::size_t i = length - std::min<std::size_t>(length, kPenaltyWindow); i < length; ++i) {
      expected[tokens[i]].first = 2;
      if (i >= 4) expected[tokens[i]].second -= in_reply[tokens[i]]++ == 0 ? 0.75F : 0.25F;
    }
    std::map<Token, std::pair<float, float>> found;
    for (const auto& entry : adjustments.list()) found[entry.token] = {entry.penalty, entry.bias};
    ASSERT_EQ(found.size(), adjustments.list().size());
    ASSERT_EQ(found, expected) << length;
  }
}

TEST(PrefixCache, SharesWholeAndPartialPagesButNeverAReply) {
  FakeRig rig(settings(16, 0));
  const std::vector<Token> prompt = text(1, 700);
  EXPECT_EQ(rig.ask(prompt), 0);
  EXPECT_EQ(rig.ask(prompt), 699);
  EXPECT_EQ(rig.ask(text(2, 50, text(1, 600))), 600);
  EXPECT_EQ(rig.ask(text(3, 50, text(1, 512))), 512);
  std::vector<Token> next_turn = prompt;
  for (const Token token : reply_alone(prompt, 4)) next_turn.push_back(token);
  EXPECT_EQ(rig.ask(text(4, 20, next_turn)), 700);
}

TEST(PrefixCache, EvictsTheLeastRecentlyUsedFromTheFarEnd) {
  FakeRig rig(settings(5, 0));
  rig.ask(text(1, 600));
  rig.ask(text(2, 300));
  EXPECT_EQ(rig.ask(text(3, 10, text(1, 600))), 600);
  rig.ask(text(4, 10));
  EXPECT_EQ(rig.ask(text(2, 300)), 256);
  EXPECT_EQ(rig.ask(text(1, 600)), 512);
}

TEST(PrefixCache, ResumesARecurrentModelAtItsSnapshots) {
  FakeRig rig(settings(64, 12));
  const std::vector<Token> system = text(1, 4000);
  const std::vector<Token> asked = text(2, 60, system);
  EXPECT_EQ(rig.ask(text(3, 5, asked), {4000, 4060}), 0);
  EXPECT_EQ(rig.ask(text(9, 3000), {2990}), 0);
  EXPECT_EQ(rig.ask(text(3, 5, asked), {4000, 4060}), 4060) << "a second try";
  EXPECT_EQ(rig.ask(text(4, 90, asked), {4000, 4100, 4145}), 4060) << "the next turn";
  EXPECT_EQ(rig.ask(text(5, 70, system), {4000, 4065}), 4000) << "an edited message";
}

TEST(PrefixCache, SnapshotsAtIntervalsAndWherePromptsBranch) {
  FakeRig rig(settings(64, 16));
  rig.ask(text(1, 5000));
  EXPECT_EQ(rig.ask(text(2, 500, text(1, 3500))), 3072);
  EXPECT_EQ(rig.ask(text(3, 500, text(1, 3500))), 3500);
}

TEST(PrefixCache, ACancelledPrefillKeepsItsWork) {
  for (const std::uint32_t states : {0, 1, 8}) {
    FakeRig rig(settings(32, states));
    const RequestId id = rig.submit(text(1, 8000));
    for (int i = 0; i < 4; ++i) rig.advance();
    rig.scheduler.cancel(id);
    const std::uint64_t submitted = rig.scheduler.counts().prefill_rows;
    EXPECT_GE(submitted, 2000);
    EXPECT_EQ(rig.ask(text(1, 8000)), submitted);
  }
}

TEST(PrefixCache, PromptsThatArriveTogetherComputeTheirOpeningOnce) {
  for (const std::uint32_t states : {0, 12}) {
    FakeRig rig(settings(64, states, 2));
    for (std::uint32_t user = 2; user < 6; ++user) rig.submit(text(user, 100, text(1, 3000)));
    rig.drain();
    for (RequestId id = 1; id <= 4; ++id) rig.expect_whole(id, 4);
    EXPECT_LT(rig.scheduler.counts().prefill_rows, 3000 + 4 * 100 + 4 * 128);
  }
}

// Requests with overlapping prompts arrive, leave, and meet NaNs and failed steps, in small pools.
void run_random_traffic(std::uint32_t seed) {
  std::mt19937 random(seed);
  const auto below = [&random](std::size_t end) {
    return static_cast<std::uint32_t>(random() % end);
  };
  const std::uint32_t context = 1100;
  const std::uint32_t states = below(2) * (1 + below(24));
  const std::uint32_t pages = states > 0 && below(8) == 0 ? 0 : 5 + below(40);
  FakeRig rig(settings(pages, states, 1 + below(4), context));
  std::vector<std::vector<Token>> prompts = {{}};
  for (int event = 0; event < 600; ++event) {
    const std::uint32_t choice = below(200);
    if (choice < 20) {
      std::vector<Token> start = prompts[below(prompts.size())];
      start.resize(std::min<std::size_t>(start.size(), below(2) ? below(900) : 256 * below(4)));
      prompts.push_back(text(below(4), 1 + below(context - start.size()), start));
      const std::uint32_t point = below(prompts.back().size());
      for (std::uint32_t copies = below(12) == 0 ? 12 : 1; copies > 0; --copies) {
        rig.submit(prompts.back(), below(20) == 0 ? UINT32_MAX : 1 + below(8), {point});
      }
    } else if (choice < 30) {
      rig.scheduler.cancel(rig.results.size() + 1 - below(10));
    } else if (choice == 30 && !rig.flights.empty()) {
      rig.scheduler.fail_step("planned");
      rig.flights.pop_front();
    } else if (choice < 35 && !rig.flights.empty() && !rig.flights[0].predictions.empty()) {
      rig.flights[0].predictions[0].status = kernels::PredictionStatus::kNotFinite;
    } else {
      rig.advance();
    }
  }
  rig.drain();
  for (const auto& [id, result] : rig.results) {
    ASSERT_TRUE(result.outcome) << "request " << id << " never ended";
    ASSERT_EQ(result.reply, reply_alone(result.prompt, result.reply.size())) << "request " << id;
  }
  EXPECT_EQ(rig.scheduler.counts().pages_held, 0);
}

TEST(Scheduler, EveryRequestEndsOnceWithTheTokensItWouldGetAlone) {
  for (std::uint32_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    run_random_traffic(seed);
  }
}

}  // namespace
}  // namespace diemux::engine
