#include "model/split/choice.h"

#include <algorithm>
#include <exception>

namespace diemux::split {
namespace {

using kernels::Division;
using kernels::OutputCut;

constexpr double kWorthSpareDies = 1.1;
constexpr double kWorthListing = 1.02;

std::uint32_t useful_context(const Plan& plan) {
  return std::min(plan.capacity.context, kAmpleContext);
}

bool gives_up_nothing(const Plan& plan, const Plan& other) {
  return useful_context(plan) >= useful_context(other) && (plan.has_drafter || !other.has_drafter);
}

class Chooser {
 public:
  Chooser(const arch::Model& model, const PlanRequest& request)
      : model_(model), request_(request), speedometer_(model, request) {}

  Plan choose() {
    // The other plans are for faster generation.
    if (!model_.facts().generates()) return most_modest();
    const Plan frugal = fastest_like(most_modest());
    Plan best = frugal;
    if (request_.die_count || !request_.takes_spare_dies) return best;
    for (std::uint32_t count = frugal.placements.size() + 1; count <= most_dies(); ++count) {
      if (std::optional<Plan> better = worth_its_dies(count, best)) best = std::move(*better);
    }
    if (best.placements.size() > frugal.placements.size()) {
      best.frugal_context = frugal.capacity.context;
    }
    return best;
  }

  std::vector<Plan> list(const Plan& chosen) {
    std::vector<Plan> plans;
    if (!model_.facts().generates()) return plans;
    std::vector<Merit> merits;
    const auto is_beaten = [&](const Merit& merit) {
      return std::ranges::any_of(merits, [&](const Merit& other) {
        return other.context >= merit.context && other.turn_s <= kWorthListing * merit.turn_s;
      });
    };
    for (std::uint32_t count = request_.die_count.value_or(1);
         count <= request_.die_count.value_or(most_dies()); ++count) {
      const bool is_chosen_count = count == chosen.placements.size();
      const std::vector<Option> options = options_for(count);
      for (const std::uint32_t ranks : request_.rank_counts) {
        std::optional<Plan> plan;
        if (is_chosen_count && ranks == chosen.division.ranks) plan = chosen;
        for (const Option& option : options) {
          if (plan || option.division.ranks != ranks) continue;
          if (!is_chosen_count && is_beaten({wanted_context(), option.turn_s})) break;
          plan = try_plan(count, option.division);
        }
        if (!plan) continue;
        const Merit merit{plan->capacity.context, turn_of(*plan)};
        if (!is_chosen_count && is_beaten(merit)) continue;
        merits.push_back(merit);
        plans.push_back(std::move(*plan));
      }
    }
    return plans;
  }

 private:
  struct Option {
    Division division;
    double turn_s;
  };

  struct Merit {
    std::uint32_t context;
    double turn_s;
  };

  std::uint32_t wanted_context() const {
    return request_.context.value_or(model_.facts().trained_context);
  }
  std::uint32_t most_dies() const {
    return std::min<std::size_t>(request_.dies.size(), kernels::kMaxStages);
  }
  double turn_of(const Plan& plan) const { return speedometer_.speed_of(plan).turn_seconds(); }

  Division division_of(std::uint32_t ranks, bool has_peers = false,
                       OutputCut cut = OutputCut::kByRows) const {
    return {ranks, has_peers, cut, ranks > 1 ? request_.links.packet_ns() : 0};
  }

  // The fastest first.
  std::vector<Option> options_for(std::uint32_t count) const {
    std::vector<Option> options;
    const auto add = [&](const Division& division) {
      const std::vector<Dies> ways = seatings(request_.dies, count, division);
      if (ways.empty()) return;
      options.push_back({division, speedometer_.speed_of(ways[0], division).turn_seconds()});
    };
    for (const std::uint32_t ranks : request_.rank_counts) {
      if (count % ranks != 0 || count / ranks > model_.facts().most_stages) continue;
      for (const bool has_peers : {false, true}) {
        for (const OutputCut cut : kernels::kOutputCuts) {
          const bool exists = ranks > 1 ? !has_peers || request_.has_peer_writes
                                        : !has_peers && cut == OutputCut::kByRows;
          if (exists) add(division_of(ranks, has_peers, cut));
        }
      }
    }
    std::ranges::stable_sort(options, {}, &Option::turn_s);
    return options;
  }

  std::optional<Plan> try_plan(std::optional<std::uint32_t> count, const Division& division) {
    PlanRequest request = request_;
    request.die_count = count;
    request.division = division;
    try {
      return make_plan(model_, request);
    } catch (const PlanError&) {
      if (!first_refusal_) first_refusal_ = std::current_exception();
      return std::nullopt;
    }
  }

  // With the fewest ranks that will do.
  Plan most_modest() {
    for (const std::uint32_t ranks : request_.rank_counts) {
      std::optional<Plan> plan = try_plan(request_.die_count, division_of(ranks));
      if (plan) return std::move(*plan);
      if (ranks == 1) break;  // Ranks need no less memory.
    }
    std::rethrow_exception(first_refusal_);
  }

  Plan fastest_like(const Plan& modest) {
    const auto count = static_cast<std::uint32_t>(modest.placements.size());
    for (const Option& option : options_for(count)) {
      if (option.division == modest.division) break;
      std::optional<Plan> plan = try_plan(count, option.division);
      if (plan && gives_up_nothing(*plan, modest) && turn_of(*plan) < turn_of(modest)) {
        return std::move(*plan);
      }
    }
    return modest;
  }

  std::optional<Plan> worth_its_dies(std::uint32_t count, const Plan& best) {
    const std::uint32_t wanted = std::min(wanted_context(), kAmpleContext);
    const bool lacks_drafter = model_.drafter() != arch::DrafterKind::kNone && !best.has_drafter;
    const bool lacks_room = lacks_drafter || useful_context(best) < wanted;
    const double best_s = turn_of(best);
    for (const Option& option : options_for(count)) {
      if (option.turn_s > (lacks_room ? best_s * kWorthSpareDies : best_s / kWorthSpareDies)) break;
      std::optional<Plan> plan = try_plan(count, option.division);
      if (!plan || !gives_up_nothing(*plan, best)) continue;
      if (turn_of(*plan) * kWorthSpareDies <= best_s || !gives_up_nothing(best, *plan)) return plan;
    }
    return std::nullopt;
  }

  const arch::Model& model_;
  const PlanRequest& request_;
  Speedometer speedometer_;
  std::exception_ptr first_refusal_;
};

}  // namespace

Plan choose_plan(const arch::Model& model, const PlanRequest& request) {
  return Chooser(model, request).choose();
}

std::vector<Plan> alternatives(const arch::Model& model, const PlanRequest& request,
                               const Plan& chosen) {
  return Chooser(model, request).list(chosen);
}

}  // namespace diemux::split
