#pragma once

// Steps on real workers.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/pipeline/deployment.h"
#include "daemon/pipeline/dispatcher.h"
#include "daemon/pipeline/finish_predictor.h"
#include "daemon/pipeline/pipeline.h"
#include "daemon/pipeline/recorder.h"
#include "daemon/pipeline/thermostat.h"

namespace diemux::pipeline {

class DiePipeline final : public Pipeline, private Dispatcher::Dies {
 public:
  // Each pipeline needs a Deployment::load() of its own before it.
  explicit DiePipeline(const Deployment& deployment);
  DiePipeline(const DiePipeline&) = delete;
  DiePipeline& operator=(const DiePipeline&) = delete;
  ~DiePipeline() override { call_off_steps(group_.memory(), shape_); }

  const kernels::RingShape& shape() const override { return shape_; }
  Time now() const override { return protocol::Clock::now(); }
  std::uint32_t in_flight() const override { return flow_.in_flight(); }
  std::uint32_t submit(kernels::RowKind kind, std::span<const kernels::SpanInput> spans,
                       std::span<const kernels::StateCommand> commands = {}) override;
  std::optional<StepResult> wait(Time deadline = kNever) override;
  void note_drafts(std::uint64_t drafted, std::uint64_t accepted) override {
    recorder_.on_drafts(drafted, accepted);
  }
  void wake() override { group_.wake(); }
  std::span<const float> logits(std::uint32_t number, std::uint32_t output) const override {
    return reader_.logits(number, output);
  }

  // One for each die. Any thread may call it.
  std::vector<DieCounters> counters() const;

  // For measurements, while no step is in flight.
  rig::Group& group();
  const arch::Stage& stage(std::uint32_t index) const { return deployment_.stage(index); }
  // While this is on, steps go through Die::profile_step, one stage at a time, on its last rank.
  bool profiling = false;
  // Each operation's seconds in the die's last profiled step.
  const std::vector<double>& profile(std::uint32_t die) const { return watches_[die].profile; }
  // Moves the slot to a lone step's next die while the one before computes.
  bool early_swap = true;
  // At first, the rig's. It needs overlap.
  bool standby;

 private:
  struct Passage {
    Time submitted;
    Time arrived;  // At the die that has it now.
    // The call that launched it at each die, unless it went to one on standby.
    std::array<std::optional<std::uint32_t>, kernels::kMaxStages> calls;
  };

  // What is known of one die.
  struct Watch {
    FinishPredictor predictor;
    std::uint32_t standby_call = 0;  // The latest.
    // Of its oldest unfinished step:
    Time since;             // when the die could start on it,
    bool launched = false;  // whether `since` allows for the launch yet,
    Time last_miss;         // and when it was last seen unfinished.
    Time rested;            // When it has been idle for as long as its last step took.
    std::vector<double> profile;
  };

  kernels::StepForm form_of(std::uint32_t number) const override {
    return kernels::form_of(reader_.control(number));
  }
  void post_step(std::uint32_t die, std::uint32_t number) override;
  void post_standby(std::uint32_t die, const kernels::StepForm& form,
                    const kernels::StandbyOrder& order) override;
  void visit(std::uint32_t die, std::uint32_t urgency) override;
  void expect_visit(std::uint32_t die) override {
    if (early_swap) group_[die].expect_visit();
  }
  void set_permit(std::uint32_t die, kernels::Permit permit) override {
    board_.set_permit(die, permit);
  }

  Passage& step(std::uint32_t number) { return steps_[number % steps_.size()]; }
  void advance();
  void note_launch(std::uint32_t die);
  void collect(std::uint32_t die, Time now);
  void serve(std::uint32_t die, Time now);
  void run_profiled(std::uint32_t die);
  Time watch_over(std::uint32_t die, Time now);
  StepResult take_result();
  StepResult fail_step(std::uint32_t number, std::uint32_t die, kernels::StepStatus status);

  const Deployment& deployment_;
  const kernels::RingShape& shape_ = deployment_.shape();
  rig::Group& group_ = deployment_.group();
  kernels::StepWriter writer_{group_.memory(), shape_};
  kernels::StepReader reader_{group_.memory(), shape_};
  Flow flow_{shape_.die_count(), deployment_.last_step(), shape_.ranks};
  kernels::StandbyBoard board_{group_.memory(), shape_};
  Dispatcher dispatcher_{*this, flow_};
  Thermostat thermostat_{group_};
  Recorder recorder_{deployment_};
  std::vector<Passage> steps_;
  std::vector<Watch> watches_;
  std::string failure_;
};

}  // namespace diemux::pipeline
