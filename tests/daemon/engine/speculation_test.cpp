#include <gtest/gtest.h>

#include <random>
#include <set>

#include "daemon/engine/lookup.h"
#include "tests/daemon/engine/fake_rig.h"

namespace diemux::engine {
namespace {

// Its mask depends on every token so far. It gives up after `limit` of them.
class HashConstraint : public Constraint {
 public:
  explicit HashConstraint(std::size_t limit) : limit_(limit) {}

  // With an odd limit, one mask in four is late.
  bool is_ready() override {
    if (std::exchange(has_moved_, false) && limit_ % 2 == 1 && ++masks_ % 4 == 0) late_polls_ = 3;
    if (late_polls_ > 0) --late_polls_;
    return late_polls_ == 0;
  }
  std::span<const std::uint32_t> mask() override {
    EXPECT_TRUE(!has_moved_ && late_polls_ == 0) << "a mask that is not ready";
    if (hashes_.size() > limit_) throw std::runtime_error("off the grammar");
    for (std::uint32_t i = 0; i < mask_.size(); ++i) mask_[i] = word(i);
    return mask_;
  }
  void accept(Token token) override {
    EXPECT_EQ(word(token / 32) >> token % 32 & 1, 1U) << "a token that the mask forbids";
    hashes_.push_back(mix(hashes_.back(), token));
    has_moved_ = true;
  }
  void roll_back(std::uint32_t tokens) override {
    ASSERT_LT(tokens, hashes_.size());
    ASSERT_LE(tokens, kMaxGuesses);
    hashes_.resize(hashes_.size() - tokens);
    has_moved_ = true;
  }

 private:
  std::uint32_t word(std::uint32_t index) const {
    const std::uint32_t hash = mix(hashes_.back(), index);
    return hash | mix(hash, 1) | mix(hash, 2);
  }

  std::size_t limit_;
  bool has_moved_ = true;
  std::uint32_t masks_ = 0;
  std::uint32_t late_polls_ = 0;
  std::vector<std::uint32_t> hashes_{1};
  std::array<std::uint32_t, (kVocabulary + 31) / 32> mask_{};
};

// Prompts end near the end of a page, and each starts with its seed.
Job random_job(std::uint32_t seed) {
  std::mt19937 random(seed);
  const auto below = [&](std::uint32_t limit) {
    return static_cast<std::uint32_t>(random() % limit);
  };
  Job job{.prompt = text(seed, kernels::kPageTokens - below(40)), .max_tokens = 1 + below(80)};
  if (below(2) == 0) job.penalties = {.presence = 0.5, .frequency = 0.25, .repetition = 1.5};
  if (below(3) == 0) job.biases = {{below(kVocabulary), 2}};
  if (below(3) == 0) job.constraint = std::make_unique<HashConstraint>(1 + below(150));
  for (std::uint32_t count = below(3) * 10; count > 0; --count) {
    job.stop_tokens.push_back(below(kVocabulary));
  }
  return job;
}

FakeRig::Result plain_result(Job job) {
  FakeRig rig(settings(4, 0));
  const RequestId id = rig.submit(std::move(job));
  rig.drain();
  return rig.results[id];
}

std::vector<Token> whole_text(const FakeRig::Result& result) {
  std::vector<Token> tokens = result.prompt;
  tokens.insert(tokens.end(), result.reply.begin(), result.reply.end());
  return tokens;
}

// Where the guesses of a run's steps turned out wrong.
struct Coverage {
  std::set<std::size_t> wrong_rows;
  std::uint32_t wrong_across_a_page = 0;
  std::uint32_t steps_ahead = 0;
  std::uint64_t accepted = 0;

  void note(const kernels::SpanInput& span, const std::vector<Token>& right) {
    if (span.output_count == span.tokens.size() && span.unsettled >= span.tokens.size())
      ++steps_ahead;
    for (std::size_t row = 0; row < span.tokens.size(); ++row) {
      const std::size_t place = span.position + row;
      if (place >= right.size() || span.tokens[row] == right[place]) continue;
      wrong_rows.insert(row);
      if (pages_for(span.position + 1) < pages_for(span.position + span.tokens.size())) {
        ++wrong_across_a_page;
      }
      return;
    }
  }
};

void check_seed(std::uint32_t seed, Coverage& coverage) {
  std::mt19937 random(seed);
  const auto below = [&](std::uint32_t limit) {
    return static_cast<std::uint32_t>(random() % limit);
  };
  std::map<Token, FakeRig::Result> expected;
  for (std::uint32_t user = below(2) == 0 ? 1 : 1 + below(10); user > 0; --user) {
    const FakeRig::Result result = plain_result(random_job(seed * 16 + user));
    expected[result.prompt[0]] = result;
  }

  const std::uint32_t lanes = 1 + below(5);
  SchedulerSettings guessing = settings(2 + below(20), below(3) * (1 + below(6)), lanes, 512);
  guessing.speculation = {.has_die_drafter = below(2) == 0,
                          .fixed_tokens = below(2) * (1 + below(kernels::kMaxDrafts)),
                          .costs = decode_costs(lanes)};
  if (!guessing.speculation.has_die_drafter || below(2) == 0) {
    guessing.speculation.host_drafter = [&, wrong = below(4) * below(20)](auto prompt, auto) {
      return std::make_unique<ScriptedDrafter>(whole_text(expected[prompt[0]]), wrong, 0.95F);
    };
  }
  FakeRig rig(guessing);
  if (expected.size() == 1) {
    rig.on_span = [&coverage, right = whole_text(expected.begin()->second)](const auto& span) {
      coverage.note(span, right);
    };
  }
  bool may_pause = below(4) == 0;
  for (std::uint32_t user = expected.size(); user > 0 || rig.advance();) {
    if (user > 0 && below(4) == 0) rig.submit(random_job(seed * 16 + user--));
    if (user > 0) rig.advance();
    if (may_pause && below(20) == 0) {
      may_pause = false;
      rig.scheduler.pause("a crash");
      rig.flights.clear();
      rig.dies.spoil();
      rig.scheduler.resume(guessing);
    }
  }

  for (const auto& [id, result] : rig.results) {
    const FakeRig::Result& plain = expected[result.prompt[0]];
    EXPECT_EQ(result.reply, plain.reply);
    EXPECT_EQ(result.logprobs, plain.logprobs);
    EXPECT_EQ(result.outcome, plain.outcome);
    EXPECT_EQ(result.reason, plain.reason);
    EXPECT_LE(result.drafts.accepted, std::min(result.drafts.drafted, result.reply.size()));
  }
  EXPECT_EQ(rig.scheduler.counts().pages_held, 0U);
  coverage.accepted += rig.scheduler.counts().drafts.accepted;
}

TEST(Speculation, NeverChangesAReply) {
  const char* chosen = std::getenv("DIEMUX_SEED_COUNT");  // NOLINT(concurrency-mt-unsafe)
  const std::uint32_t seeds = chosen != nullptr ? std::stoul(chosen) : 1000;
  Coverage coverage;
  for (std::uint32_t seed = 1; seed <= seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    check_seed(seed, coverage);
  }
  EXPECT_EQ(coverage.wrong_rows.size(), kernels::kMaxDecodeRows);
  EXPECT_GT(coverage.wrong_across_a_page, 20U);
  EXPECT_GT(coverage.steps_ahead, 100U);
  EXPECT_GT(coverage.accepted, 10000U);
}

SchedulerSettings scripted(std::uint32_t states, std::uint32_t lanes, std::uint32_t wrong_percent) {
  SchedulerSettings made = settings(40, states, lanes);
  made.speculation.costs = decode_costs(lanes);
  made.speculation.host_drafter = [wrong_percent](std::span<const Token> known, std::uint32_t) {
    const std::vector<Token> prompt(known.begin(), known.end());
    return std::make_unique<ScriptedDrafter>(
        whole_text({.prompt = prompt, .reply = reply_alone(prompt, 400)}), wrong_percent,
        1 - static_cast<float>(wrong_percent) / 100);
  };
  return made;
}

TEST(Speculation, KeepsEveryDieBusyWithOneReplyThatCanBePredicted) {
  FakeRig rig(scripted(0, 4, 0));
  const RequestId id = rig.submit(text(1, 10), 400);
  while (rig.results[id].reply.size() < 100) rig.advance();
  rig.fill();
  EXPECT_EQ(rig.flights.size(), 4U);
  rig.drain();
  rig.expect_whole(id, 400);
}

TEST(Speculation, GivesWayToOtherUsers) {
  FakeRig rig(scripted(0, 2, 25));
  for (std::uint32_t user = 0; user < 8; ++user) rig.submit(text(user, 10), 300);
  while (rig.results[8].reply.size() < 10) rig.advance();
  const std::uint64_t before = rig.scheduler.draft_counts().drafted;
  while (rig.results[1].reply.size() < 200) rig.advance();
  EXPECT_EQ(rig.scheduler.draft_counts().drafted, before);
  for (RequestId id = 2; id <= 8; ++id) rig.scheduler.cancel(id);
  rig.drain();
  EXPECT_GT(rig.scheduler.draft_counts().drafted, before + 50);
}

TEST(Speculation, AJournalKeepsNoRequestWaiting) {
  FakeRig rig(scripted(2, 1, 0));
  const RequestId first = rig.submit(text(1, 1), 400);
  while (rig.results[first].drafts.accepted < 20) rig.advance();
  const RequestId second = rig.submit(text(2, 1), 4);
  for (int step = 0; step < 4; ++step) rig.advance();
  EXPECT_TRUE(rig.results[second].cached);
  rig.drain();
  rig.expect_whole(first, 400);
}

TEST(Speculation, AJournalDoesNotDisplaceTheOnlySnapshot) {
  FakeRig rig(scripted(2, 1, 0));
  rig.ask(text(1, 100), {90});
  EXPECT_EQ(rig.ask(text(2, 20, text(1, 90))), 90U);
}

TEST(Speculation, ADrafterOnADieThatIsNeverRightCostsLittleAndIsTriedAgain) {
  SchedulerSettings guessing = settings(8, 0);
  guessing.speculation = {.has_die_drafter = true, .costs = decode_costs(1)};
  FakeRig rig(guessing);
  rig.dies.wrong_drafts_percent = 100;
  const DecodeCosts& costs = guessing.speculation.costs;
  double seconds = 0;
  rig.on_span = [&](const kernels::SpanInput& span) {
    seconds += costs.trip_s.at(span.tokens.size()) + (span.follows ? costs.follow_s : 0) +
               span.draft_passes * costs.pass_s;
  };
  rig.submit(text(1, 1), 256);
  rig.drain();
  EXPECT_LE(seconds, 1.03 * 256 * costs.trip_s[1]);

  rig.dies.wrong_drafts_percent = 10;
  const RequestId next = rig.submit(text(2, 1), 256);
  rig.drain();
  EXPECT_GT(rig.results[next].drafts.accepted, 150U);
}

TEST(Speculation, TheLastDiesGuessesAreNotHeldBackForOtherDies) {
  const auto steps_on = [](std::uint32_t lanes) {
    SchedulerSettings guessing = settings(8, 0, lanes);
    guessing.speculation = {.has_die_drafter = true, .costs = decode_costs(lanes)};
    FakeRig rig(guessing);
    rig.dies.wrong_drafts_percent = 25;
    rig.submit(text(1, 1), 400);
    rig.drain();
    return rig.scheduler.counts().steps;
  };
  EXPECT_EQ(steps_on(4), steps_on(1));
}

std::vector<Token> tokens_of(std::span<const Guess> guesses) {
  std::vector<Token> tokens;
  for (const Guess& guess : guesses) tokens.push_back(guess.token);
  return tokens;
}

TEST(Lookup, FollowsATextAndFindsItAgainAfterAChange) {
  std::vector<Token> file(300);
  std::iota(file.begin(), file.end(), 0);
  for (std::size_t i = 0; i < file.size(); i += 5) file[i] = file[i + 1] = 999;
  std::vector<Token> known = file;
  Lookup lookup(known, 1000);
  std::uint32_t wrong = 0;
  for (std::size_t i = 0; i < file.size(); ++i) {
    Guess guess;
    const Token token = i == 152 ? 777 : file[i];
    wrong += lookup.propose(known, {&guess, 1}) == 0 || guess.token != token ? 1 : 0;
    known.push_back(token);
    lookup.learn(known);
  }
  EXPECT_LE(wrong, 5U);
}

TEST(Lookup, GoesOnFromOpenGuessesAndRoundALoop) {
  std::vector<Token> tokens{7, 1, 2, 3, 1, 2};
  const Lookup lookup(tokens, 100);
  std::array<Guess, 5> guesses;
  ASSERT_EQ(lookup.propose(tokens, guesses), 5U);
  EXPECT_EQ(tokens_of(guesses), (std::vector<Token>{3, 1, 2, 3, 1}));
  tokens.push_back(3);
  ASSERT_EQ(lookup.propose(tokens, guesses), 5U);
  EXPECT_EQ(tokens_of(guesses), (std::vector<Token>{1, 2, 3, 1, 2}));
}

TEST(Lookup, LearnsThatItsGuessesAreWrong) {
  std::vector<Token> known{1, 2, 3};
  Lookup lookup(known, 1000);
  Guess guess;
  for (Token fresh = 10; fresh < 60; ++fresh) {
    for (const Token token : {fresh, 1U, 2U}) {
      known.push_back(token);
      lookup.learn(known);
    }
  }
  ASSERT_EQ(lookup.propose(known, {&guess, 1}), 1U);
  EXPECT_LT(guess.chance, 0.05F);
}

}  // namespace
}  // namespace diemux::engine
