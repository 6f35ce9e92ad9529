#include "model/split/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "model/split/seating.h"
#include "model/split/splitter.h"

namespace diemux::split {
namespace {

using kernels::Capacity;
using kernels::kPageTokens;
using kernels::pages_for;

constexpr std::uint32_t kMaxPoolEntries = 65535;  // Their ids have 16 bits.
constexpr std::uint32_t kMaxContext = kMaxPoolEntries * kPageTokens;
// Without a given context, another die is taken rather than fall below this.
constexpr std::uint32_t kUsefulContext = 4096;
constexpr std::uint32_t kContextBeforeWindows = 32768;
// Passages are short, and such a model should leave room for others.
constexpr std::uint32_t kPassageContext = 8192;
constexpr std::uint32_t kWholePassageContext = 2048;
constexpr std::uint32_t kFewestStepRows = 64;
constexpr std::uint32_t kMostStepRows = 1 << 16;
// One for the next turn of a conversation, and one to serve as a journal.
constexpr std::uint32_t kFewestSnapshotsWithDrafter = 2;

std::uint64_t mebibytes(std::uint64_t bytes) {
  return (bytes + (1 << 19)) >> 20;
}

// The largest value from `low` to `high` that passes, given that `low` does.
template <typename Test>
std::uint32_t largest(std::uint32_t low, std::uint32_t high, Test passes) {
  if (low >= high || passes(high)) return std::max(low, high);
  while (high - low > 1) {
    const std::uint32_t middle = low + (high - low) / 2;
    (passes(middle) ? low : high) = middle;
  }
  return low;
}

struct Pools {
  std::uint32_t context;
  std::uint32_t sequences;
  std::uint32_t snapshots;
  std::uint32_t step_rows;
};

// Each of these gives up a little, and returns false once it has nothing left to give.

bool shrink_wishes(Pools& pools) {
  if (pools.snapshots > pools.sequences) {
    pools.snapshots /= 2;
  } else if (pools.sequences > 1) {
    pools.sequences /= 2;
  } else {
    return false;
  }
  return true;
}

bool shrink_essentials(Pools& pools, bool context_is_free) {
  if (pools.step_rows > kFewestStepRows) {
    pools.step_rows = std::max(pools.step_rows / 2, kFewestStepRows);
  } else if (pools.snapshots > 0) {
    pools.snapshots = 0;
  } else if (context_is_free && pools.context > kPageTokens) {
    pools.context = pages_for(pools.context / 2) * kPageTokens;
  } else {
    return false;
  }
  return true;
}

std::uint32_t most_dies(const arch::Facts& facts, const PlanRequest& request) {
  const std::size_t ranks = request.division.ranks;
  const std::size_t wanted = request.die_count.value_or(ranks);
  if (wanted == 0 || wanted > kernels::kMaxStages) {
    throw PlanError(
        fmt::format("a model runs on 1 to {} dies, not {}", kernels::kMaxStages, wanted));
  }
  if (wanted > request.dies.size()) {
    throw PlanError(
        fmt::format("{} dies are wanted, but only {} can be used", wanted, request.dies.size()));
  }
  if (wanted % ranks != 0) {
    throw PlanError(
        fmt::format("{} dies are not a whole number of stages of {} ranks", wanted, ranks));
  }
  if (wanted > facts.most_stages * ranks) {
    throw PlanError(
        fmt::format("{} layers{} cannot be split over {} {}; use at most --dies {}", facts.layers,
                    facts.most_stages < facts.layers ? " that share their keys" : "",
                    wanted / ranks, ranks > 1 ? "stages" : "dies", facts.most_stages * ranks));
  }
  const std::size_t usable = std::min<std::size_t>(request.dies.size(), kernels::kMaxStages);
  return request.die_count.value_or(std::min<std::size_t>(usable / ranks, facts.most_stages) *
                                    ranks);
}

class Planner {
 public:
  Planner(const arch::Model& model, const PlanRequest& request)
      : facts_(model.facts()),
        request_(request),
        most_dies_(most_dies(facts_, request)),
        wanted_(wanted_pools()),
        splitter_(model, request, capacity_for(wanted_)) {}

  // Wishes shrink before another die is taken; essentials only when no number of dies would do.
  Plan run() {
    Pools pools = wanted_;
    if (!request_.context) pools.context = std::min(pools.context, kUsefulContext);
    Pools least = pools;
    while (shrink_wishes(least)) continue;
    if (const std::optional<Dies> dies = fewest_dies(least)) {
      while (!fit(*dies, pools)) shrink_wishes(pools);
      if (facts_.has_windows) favour_context(*dies, pools);
      return grow(*dies, pools);
    }
    while (shrink_essentials(least, !request_.context)) {
      if (const std::optional<Dies> dies = fewest_dies(least)) return grow(*dies, least);
    }
    throw PlanError(explain(least));
  }

  // On the dies of a plan without the drafter, and with its context and its sequences.
  std::optional<Plan> run_like(const Plan& other) {
    const Dies dies = other.dies();
    wanted_.context = other.capacity.context;
    const std::uint32_t most = other.capacity.states > 0 ? other.snapshots : wanted_.snapshots;
    const auto with_snapshots = [&](std::uint32_t snapshots) {
      return Pools{wanted_.context, other.sequences, snapshots, other.capacity.step_rows};
    };
    const auto fits = [&](std::uint32_t count) { return fit(dies, with_snapshots(count)); };
    const std::uint32_t fewest = std::min(most, kFewestSnapshotsWithDrafter);
    if (!fits(fewest)) return std::nullopt;
    return grow(dies, with_snapshots(largest(fewest, most, fits)));
  }

 private:
  // A state of windows can take as much memory as 15,000 tokens of context.
  void favour_context(const Dies& dies, Pools& pools) {
    const std::uint32_t least =
        std::exchange(pools.context, std::min(wanted_.context, kContextBeforeWindows));
    if (least < pools.context) {
      while (!fit(dies, pools) && shrink_wishes(pools)) continue;
    }
    pools.context = least;
  }

  Pools wanted_pools() const {
    const std::uint32_t longest = facts_.needs_whole_text() ? kMostStepRows : kMaxContext;
    const std::uint32_t usual = facts_.generates()          ? kMaxContext
                                : facts_.needs_whole_text() ? kWholePassageContext
                                                            : kPassageContext;
    const std::uint32_t context =
        request_.context.value_or(std::min(facts_.trained_context, usual));
    if (context == 0 || context > longest) {
      throw PlanError(fmt::format("the context must be from 1 to {} tokens", longest));
    }
    return {
        .context = context,
        .sequences = std::clamp(request_.sequences, 1U, kMaxPoolEntries / 2),
        .snapshots = facts_.has_states() ? std::min(request_.snapshots, kMaxPoolEntries / 2) : 0,
        .step_rows = std::clamp(request_.step_rows, kernels::kMaxSpans, kMostStepRows)};
  }

  // The least KV: one full context, and a page for each other sequence.
  Capacity capacity_for(const Pools& pools) const {
    const std::uint32_t pages = pages_for(pools.context) + pools.sequences - 1;
    return {
        // An encoder's keys last for one step, so rounding them would save little.
        .kv_type = facts_.is_bidirectional ? kernels::KvType::kF32 : request_.kv_type,
        .kv_pages = facts_.attention_layers == 0 ? 0 : std::min(pages, kMaxPoolEntries),
        .states = facts_.has_states() ? pools.sequences + pools.snapshots : 0,
        .context = pools.context,
        .step_rows = std::max(pools.step_rows, facts_.needs_whole_text() ? pools.context : 0),
        .step_outputs = std::clamp(request_.step_outputs, kernels::kMaxSpans, pools.step_rows),
        // A full batch's replayed rows then fit the memory that a step has anyway.
        .journal_rows = std::min(facts_.most_journal_rows, pools.step_rows / kernels::kMaxSpans),
        .has_only_windows = facts_.has_windows && !facts_.recurrent ? 1U : 0U,
        .returns_rows = facts_.generates() ? 0U : 1U};
  }

  std::uint64_t bytes_taken(const Split& split) const {
    std::uint64_t bytes = 0;
    for (const Placement& stage : split) bytes += stage.footprint.total() + request_.reserve_bytes;
    return bytes;
  }

  bool within_shared(const std::optional<Split>& split) const {
    return split && bytes_taken(*split) <= shared_limit_;
  }

  std::uint64_t room_on(const Dies& dies) const {
    std::uint64_t room = 0;
    for (const Candidate& die : dies) room += std::min(die.free_bytes, shared_limit_ - room);
    return room - std::min(room, dies.size() * request_.reserve_bytes);
  }

  std::optional<Split> fit(const Dies& dies, const Pools& pools) {
    const Capacity capacity = capacity_for(pools);
    // Spares the search where no split could help.
    const kernels::Footprint whole = splitter_.whole(capacity);
    if (whole.total() - whole.scratch_bytes > room_on(dies)) return std::nullopt;
    std::optional<Split> split = splitter_.balance(dies, capacity);
    return within_shared(split) ? split : std::nullopt;
  }

  std::optional<Dies> fewest_dies(const Pools& pools) {
    const std::uint32_t ranks = request_.division.ranks;
    for (std::uint32_t count = request_.die_count.value_or(ranks); count <= most_dies_;
         count += ranks) {
      for (const Dies& dies : seatings(request_.dies, count, request_.division)) {
        if (fit(dies, pools)) return dies;
      }
    }
    return std::nullopt;
  }

  // Spends what is left on the context, and then on more pages for the other sequences.
  Plan grow(const Dies& dies, Pools pools) {
    Split split = fit(dies, pools).value();
    // Others need a shared memory too, so half of what is left stays theirs.
    if (request_.shared_bytes) shared_limit_ -= (shared_limit_ - bytes_taken(split)) / 2;
    const auto with_pages = [&](std::uint32_t pages) {
      Pools longer = pools;
      longer.context = std::min(pages * kPageTokens, wanted_.context);
      return longer;
    };
    pools = with_pages(largest(pages_for(pools.context), pages_for(wanted_.context),
                               [&](std::uint32_t pages) { return fit(dies, with_pages(pages)); }));
    split = fit(dies, pools).value();

    Capacity capacity = capacity_for(pools);
    if (capacity.kv_pages > 0 && facts_.generates()) {
      const std::uint32_t all_full =
          std::min(pools.sequences * pages_for(pools.context), kMaxPoolEntries);
      capacity.kv_pages = largest(capacity.kv_pages, all_full, [&](std::uint32_t pages) {
        Capacity larger = capacity;
        larger.kv_pages = pages;
        return within_shared(splitter_.resize(split, larger));
      });
    }
    return {.capacity = capacity,
            .sequences = pools.sequences,
            .snapshots = pools.snapshots,
            .placements = splitter_.resize(split, capacity).value(),
            .division = request_.division};
  }

  std::string remedy(const Dies& dies, Pools pools) {
    const std::uint32_t asked_pages = pages_for(pools.context);
    const auto fits = [&](std::uint32_t pages) {
      pools.context = pages * kPageTokens;
      return fit(dies, pools).has_value();
    };
    std::string text = "Use ";
    if (asked_pages > 1 && fits(1)) {
      text += fmt::format("--ctx {} or less, ", largest(1, asked_pages - 1, fits) * kPageTokens);
      if (request_.kv_type != kernels::KvType::kQ8_0) text += "--kv q8_0, ";
    }
    if (dies.size() < request_.dies.size() && room_on(request_.dies) > room_on(dies)) {
      text += "more dies, ";
    }
    return text + (text == "Use " ? "" : "or ") + "a smaller model or quantization.";
  }

  std::string explain(const Pools& pools) {
    const Dies dies = roomiest(request_.dies, most_dies_);
    const kernels::Footprint need = splitter_.whole(capacity_for(pools));
    const std::uint64_t room = room_on(dies);
    const char* why_unusable = request_.division.ranks > 1
                                   ? ", which this tensor split cannot use"
                                   : ", which no split into whole layers can use";
    return fmt::format(
        "the model does not fit: with a context of {} it needs at least {} MiB (weights {}, KV {}, "
        "state {}, scratch {} on each die), and {} {} {} MiB free{}{}. {}",
        pools.context, mebibytes(need.total()), mebibytes(need.weight_bytes),
        mebibytes(need.kv_bytes), mebibytes(need.state_bytes), mebibytes(need.scratch_bytes),
        dies.size(), dies.size() == 1 ? "die has" : "dies have", mebibytes(room),
        room + dies.size() * request_.reserve_bytes == shared_limit_ ? " in the memory they draw on"
                                                                     : "",
        need.total() <= room ? why_unusable : "", remedy(dies, pools));
  }

  const arch::Facts& facts_;
  const PlanRequest& request_;
  std::uint64_t shared_limit_ = request_.shared_bytes.value_or(UINT64_MAX);
  std::uint32_t most_dies_;
  Pools wanted_;
  Splitter splitter_;
};

}  // namespace

std::vector<Candidate> Plan::dies() const {
  std::vector<Candidate> all;
  for (const Placement& placement : placements) all.push_back(placement.die);
  return all;
}

std::vector<std::uint32_t> Plan::die_ids() const {
  std::vector<std::uint32_t> ids;
  for (const Placement& placement : placements) ids.push_back(placement.die.id);
  return ids;
}

Plan make_plan(const arch::Model& model, const PlanRequest& request) {
  if (model.drafter() == arch::DrafterKind::kNone) return Planner(model, request).run();
  Plan plain = make_plan(model.without_drafter(), request);
  std::optional<Plan> plan = Planner(model, request).run_like(plain);
  if (!plan && !request.needs_drafter) return plain;
  if (!plan) plan = Planner(model, request).run();
  plan->has_drafter = true;
  return *plan;
}

arch::Stage stage_of(const arch::Model& model, const Plan& plan, std::uint32_t index) {
  const std::uint32_t stage = index / plan.division.ranks;
  const bool is_last = stage + 1 == plan.stage_count();
  arch::Stage own =
      (is_last && !plan.has_drafter ? model.without_drafter() : model)
          .stage(plan.placements.at(index).layers, stage, plan.stage_count(), plan.capacity)
          .for_rank(plan.division, index % plan.division.ranks);
  own.program.rank.link_sharers = link_sharers(plan.dies(), plan.division.ranks);
  return own;
}

}  // namespace diemux::split
