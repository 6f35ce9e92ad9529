#pragma once

// Stands for a Deployment, its workers and its pipeline. Nothing here blocks: a call that would
// returns false, and is made again at the next tick. It survives a server, as workers do.

#include <deque>

#include "daemon/engine/drive.h"
#include "daemon/pipeline/dispatcher.h"
#include "daemon/rig/die_failure.h"
#include "tests/daemon/engine/hash_dies.h"
#include "tests/daemon/simulation/surroundings.h"

namespace diemux::simulation {

// Damages every step whose rows start with it.
inline constexpr engine::Token kDeadlyToken = 999;

// What the dies have done to the requests.
struct Harm {
  std::uint32_t faults = 0;
  std::uint32_t poisoned_results = 0;
};

class SimulatedDies final : public pipeline::Pipeline, private pipeline::Dispatcher::Dies {
 public:
  SimulatedDies(Surroundings& around, const std::vector<std::uint32_t>& dies, std::uint32_t ranks,
                const kernels::Capacity& capacity)
      : around_(around), memory_(capacity) {
    shape_ = {.capacity = capacity,
              .stage_count = static_cast<std::uint32_t>(dies.size() / ranks),
              .vocabulary = engine::kVocabulary,
              .depth = engine::depth_for(dies.size() / ranks),
              .ranks = ranks};
    for (const std::uint32_t die : dies) check_free(die);
    for (const std::uint32_t die : dies) start_worker(stages_.emplace_back(), die);
  }

  std::vector<std::uint32_t> dies() const {
    std::vector<std::uint32_t> dies;
    for (const Stage& stage : stages_) dies.push_back(stage.die);
    return dies;
  }
  service::DieSet loaded_stages() const {
    service::DieSet loaded;
    for (std::size_t i = 0; i < stages_.size(); ++i) loaded[i] = stages_[i].is_loaded;
    return loaded;
  }
  bool has_been_loaded() const { return has_been_loaded_; }
  bool is_at_rest() const { return phase_ == Phase::kAtRest; }

  void begin_load() { phase_ = Phase::kBeginning; }
  bool load(const std::vector<std::uint32_t>& dies) {
    throw_if_lost();
    if (phase_ == Phase::kBeginning) {
      withdraw_permits();
      for (Stage& stage : stages_) owe(stage, stage.is_loaded ? 1 : 0);
      phase_ = Phase::kSettling;
    }
    if (std::ranges::any_of(stages_, &Stage::owed_visits)) return false;
    if (phase_ == Phase::kSettling) {
      for (std::size_t i = 0; i < stages_.size(); ++i) fill(stages_[i], dies.at(i));
      phase_ = Phase::kUploading;
      return false;
    }
    for (Stage& stage : stages_) stage = {.die = stage.die, .is_loaded = true};
    memory_.spoil();
    flights_.clear();
    flow_ = pipeline::Flow(shape_.die_count(), 0, shape_.ranks);
    dispatcher_.emplace(static_cast<Dies&>(*this), flow_);
    has_standby_ = !around_.one_in(4);
    has_been_loaded_ = true;
    phase_ = Phase::kAtRest;
    return true;
  }

  bool retire(std::uint32_t index) {
    Stage& stage = stages_.at(index);
    withdraw_permits();
    stage.is_loaded = false;
    stage.owed_visits = 0;
    if (stage.is_vacant) return true;
    around_.world.arbiter.retire(stage.die);
    if (around_.world.arbiter.has_worker(stage.die)) return false;
    hear_owner(stage);
    stage.is_vacant = true;
    const bool is_unusable = stage.loss && stage.loss->loss == protocol::Loss::kUnusable;
    if (is_unusable && !stage.is_loss_told) throw_loss(stage);
    return true;
  }

  // Once this is true, it must be destroyed.
  bool release() {
    has_been_loaded_ = false;
    owner::Arbiter& arbiter = around_.world.arbiter;
    for (const Stage& stage : stages_) arbiter.retire(stage.die);
    const auto has_worker = [&](const Stage& stage) { return arbiter.has_worker(stage.die); };
    if (std::ranges::any_of(stages_, has_worker)) return false;
    for (const Stage& stage : stages_) around_.in_groups.reset(stage.die);
    return true;
  }

  // The die's worker, if it is one of these, has made its calls.
  void on_visit(std::uint32_t die) {
    const auto stage = std::ranges::find(stages_, die, &Stage::die);
    if (stage == stages_.end()) return;
    std::ranges::copy(std::exchange(stage->posted, {}), std::back_inserter(stage->launched));
    if (stage->owed_visits > 0) owe(*stage, stage->owed_visits - 1);
  }

  // Dies compute with or without the slot.
  void compute() {
    const std::uint32_t index = around_.below(stages_.size());
    Stage& stage = stages_[index];
    if (stage.launched.empty() && !is_in_step(index)) return;
    if (!around_.hung[stage.die]) {
      if (!is_in_step(index)) begin_next_launch(index);
      if (is_in_step(index)) meet_other_ranks(index);
    } else if (around_.one_in(10)) {
      note_loss(stage, protocol::Loss::kUnusable, "it hung");
    }
  }

  void damage_next_step() { damages_next_ = true; }
  void poison_next_step() { poisons_next_ = true; }
  Harm take_harm() { return std::exchange(harm_, {}); }

  const kernels::RingShape& shape() const override { return shape_; }
  pipeline::Time now() const override { return around_.world.time; }
  std::uint32_t in_flight() const override { return flow_.in_flight(); }
  void wake() override {}
  std::span<const float> logits(std::uint32_t, std::uint32_t) const override { return {}; }

  std::uint32_t submit(kernels::RowKind kind, std::span<const kernels::SpanInput> spans,
                       std::span<const kernels::StateCommand> commands) override {
    EXPECT_LT(in_flight(), shape_.depth);
    phase_ = Phase::kRunning;
    const auto is_deadly = [kind](const kernels::SpanInput& span) {
      return kind == kernels::RowKind::kPrefill && span.position == 0 &&
             span.tokens[0] == kDeadlyToken;
    };
    Flight& flight = flights_.emplace_back(
        Flight{memory_.run({kind, spans, commands}), kernels::form_of(outline_of(kind, spans))});
    flight.is_damaged =
        std::exchange(damages_next_, false) || std::ranges::any_of(spans, is_deadly);
    if (flight.is_damaged) memory_.spoil();
    if (!flight.predictions.empty() && std::exchange(poisons_next_, false)) {
      flight.predictions[0] = {.status = kernels::PredictionStatus::kNotFinite};
      ++harm_.poisoned_results;
    }
    return flow_.submit();
  }

  std::optional<pipeline::StepResult> wait(pipeline::Time /*deadline*/) override {
    throw_if_lost();
    pipeline::Dispatcher& dispatcher = dispatcher_.value();
    if (in_flight() == 0) dispatcher.stand_down();
    for (std::uint32_t i = 0; i < stages_.size(); ++i) {
      const std::uint32_t order = dispatcher.order_of(i);
      if (order != 0 && stages_[i].ended_order == order) {
        if (flow_.running(i) > 0) ++around_.tally["lapse under a permitted step"];
        dispatcher.note_lapse(i);
      }
      dispatcher.serve(i, {.standby = has_standby_});
    }
    if (!flow_.has_result()) return std::nullopt;
    taken_ = std::move(flights_.front());
    flights_.pop_front();
    if (!taken_.is_damaged) return pipeline::StepResult{flow_.take(), {}, taken_.predictions};
    ++harm_.faults;
    return pipeline::StepResult{flow_.take(), "damaged"};
  }

 private:
  enum class Phase { kBeginning, kSettling, kUploading, kAtRest, kRunning };
  struct Launch {
    kernels::StepForm form;
    std::uint32_t order = 0;  // Unless it is on standby.
  };
  struct Stage {
    std::uint32_t die = 0;
    bool is_fresh = false;  // Its worker has had no call.
    bool is_loaded = false;
    bool is_vacant = false;
    std::uint32_t owed_visits = 0;
    std::vector<Launch> posted;
    std::deque<Launch> launched;
    kernels::Permit permit;
    std::uint32_t ended_order = 0;
    std::uint32_t begun_step = 0;
    std::optional<rig::Failure> loss;
    bool is_loss_told = false;
  };
  struct Flight {
    std::vector<kernels::Prediction> predictions;
    kernels::StepForm form;
    bool is_damaged = false;
  };

  kernels::StepForm form_of(std::uint32_t number) const override {
    kernels::StepForm form = flights_.at(flights_.size() - 1 - (flow_.submitted() - number)).form;
    form.number = number;
    return form;
  }
  void post_step(std::uint32_t stage, std::uint32_t number) override {
    stages_[stage].posted.push_back({form_of(number)});
  }
  void post_standby(std::uint32_t stage, const kernels::StepForm& form,
                    const kernels::StandbyOrder& order) override {
    std::fill_n(std::back_inserter(stages_[stage].posted), order.steps, Launch{form, order.id});
  }
  void visit(std::uint32_t stage, std::uint32_t urgency) override {
    around_.world.ask(stages_[stage].die, urgency);
  }
  void expect_visit(std::uint32_t stage) override {
    around_.world.arbiter.request({protocol::VisitRequest::Kind::kExpect, stages_[stage].die});
  }
  void set_permit(std::uint32_t stage, kernels::Permit permit) override {
    stages_[stage].permit = permit;
  }
  void withdraw_permits() {
    for (Stage& stage : stages_) stage.permit = {};
  }

  // A die counts its steps, and runs the next one with whatever kernels it was given.
  void begin_next_launch(std::uint32_t index) {
    Stage& stage = stages_[index];
    const auto [form, order] = stage.launched.front();
    const std::uint32_t number = flow_.finished(index) + 1;
    const std::uint32_t first_rank = index - index % shape_.ranks;
    const bool has_arrived =
        (first_rank == 0 ? flow_.submitted() : flow_.finished(first_rank - 1)) >= number;
    if (order != 0) {
      const kernels::Wait wait =
          judge_wait(stage.permit, order, number, first_rank == 0 || has_arrived);
      if (wait == kernels::Wait::kGoesOn && !around_.one_in(30)) return;
      if (wait != kernels::Wait::kRun || stage.ended_order == order) {
        stage.ended_order = order;
        std::erase_if(stage.launched,
                      [&](const Launch& each) { return each.order == stage.ended_order; });
        return;
      }
      ++around_.tally[shape_.ranks > 1 ? "rank's step on standby" : "step on standby"];
    }
    stage.launched.pop_front();
    ASSERT_TRUE(has_arrived) << "step " << number << " runs before its input is there";
    const kernels::StepForm needed = form_of(number);
    EXPECT_TRUE(order != 0 || form == needed) << "step " << number << " has another's launch";
    EXPECT_TRUE(form.kind == needed.kind && form.row_count >= needed.row_count &&
                form.span_count >= needed.span_count && form.draft_passes == needed.draft_passes &&
                form.follows == needed.follows && form.has_runs == needed.has_runs);
    stage.begun_step = number;
  }

  bool is_in_step(std::uint32_t index) const {
    return stages_[index].begun_step > flow_.finished(index);
  }

  // No rank ends a step that another has not begun, so one that is passed over stops them all.
  void meet_other_ranks(std::uint32_t index) {
    const auto ranks = std::span(stages_).subspan(index - index % shape_.ranks, shape_.ranks);
    const Stage& last_to_come = *std::ranges::min_element(ranks, {}, &Stage::begun_step);
    if (last_to_come.begun_step >= stages_[index].begun_step) {
      flow_.finish(index);
    } else if (last_to_come.loss || around_.hung[last_to_come.die]) {
      ++around_.tally["wait for a lost rank"];
    }
  }

  // The owner's refusals.
  void check_free(std::uint32_t die, bool is_own = false) const {
    const std::string& pinned = around_.world.arbiter.pinned_reason();
    if (!pinned.empty()) throw std::runtime_error(pinned);
    if (around_.is_abandoned(die)) throw rig::DieFailure(die, protocol::Loss::kCrashed, "reboot");
    EXPECT_TRUE(is_own || !around_.in_groups[die]) << "die " << die << " is in another place";
  }

  void start_worker(Stage& stage, std::uint32_t die) {
    EXPECT_FALSE(around_.world.arbiter.has_worker(die));
    stage = {.die = die, .is_fresh = true};
    around_.in_groups.set(die);
    around_.world.lost.erase(die);
    around_.world.add(die);
  }

  void fill(Stage& stage, std::uint32_t die) {
    if (stage.is_loaded) {
      EXPECT_EQ(stage.die, die) << "a stage has moved without its weights";
      return;
    }
    if (stage.is_vacant) {
      check_free(die, die == stage.die);
      ++around_.tally[die == stage.die ? "stage loaded onto its die" : "stage moved to a spare"];
      around_.in_groups.reset(stage.die);
      start_worker(stage, die);
    }
    EXPECT_TRUE(std::exchange(stage.is_fresh, false)) << "a worker is loaded twice";
    owe(stage, 3);
  }

  void owe(Stage& stage, std::uint32_t visits) {
    stage.owed_visits = visits;
    if (visits > 0) around_.world.ask(stage.die);
  }

  static void note_loss(Stage& stage, protocol::Loss loss, const std::string& cause) {
    if (stage.loss && stage.loss->loss >= loss) return;
    stage.loss = {stage.die, loss, cause};
    stage.is_loss_told = false;
  }
  void hear_owner(Stage& stage) {
    if (const auto news = around_.world.lost.extract(stage.die)) {
      note_loss(stage, news.mapped().loss, news.mapped().cause);
    }
  }
  [[noreturn]] static void throw_loss(Stage& stage) {
    stage.is_loss_told = true;
    throw rig::DieFailure(stage.die, stage.loss.value().loss, stage.loss.value().cause);
  }
  void throw_if_lost() {
    for (Stage& stage : stages_) {
      if (stage.is_vacant) continue;
      hear_owner(stage);
      if (stage.loss) throw_loss(stage);
    }
  }

  Surroundings& around_;
  kernels::RingShape shape_;
  engine::HashDies memory_;
  std::vector<Stage> stages_;
  Phase phase_ = Phase::kBeginning;
  bool has_been_loaded_ = false;
  pipeline::Flow flow_{1};
  std::optional<pipeline::Dispatcher> dispatcher_;
  bool has_standby_ = false;
  std::deque<Flight> flights_;
  Flight taken_;
  bool damages_next_ = false;
  bool poisons_next_ = false;
  Harm harm_;
};

}  // namespace diemux::simulation
