#pragma once

// How each step gets to each die: in a visit, or to a launch that is already waiting for it (see
// kernels/ops/standby.h). Pure: real, modelled and simulated pipelines run the same code.

#include <array>
#include <cstdint>

#include "daemon/pipeline/flow.h"
#include "daemon/pipeline/standby_policy.h"
#include "kernels/ops/standby.h"

namespace diemux::pipeline {

// After this, a die whose server has gone runs nothing. It is less than a worker has to exit.
inline constexpr std::uint32_t kStandbyPatienceMs = 2000;

class Dispatcher {
 public:
  class Dies {
   public:
    virtual kernels::StepForm form_of(std::uint32_t number) const = 0;
    // These two take effect at the next visit.
    virtual void post_step(std::uint32_t die, std::uint32_t number) = 0;
    virtual void post_standby(std::uint32_t die, const kernels::StepForm& form,
                              const kernels::StandbyOrder& order) = 0;
    virtual void visit(std::uint32_t die, std::uint32_t urgency) = 0;
    // The slot may move there now, if nothing else needs it.
    virtual void expect_visit(std::uint32_t die) = 0;
    virtual void set_permit(std::uint32_t die, kernels::Permit permit) = 0;

   protected:
    ~Dies() = default;
  };

  struct Limits {
    std::uint32_t steps = UINT32_MAX;  // In a visit.
    bool standby = false;
  };

  Dispatcher(Dies& dies, Flow& flow) : dies_(dies), flow_(flow) {}

  // Gives the die all that it can take now.
  void serve(std::uint32_t die, const Limits& limits);

  // The die's open order, or 0.
  std::uint32_t order_of(std::uint32_t die) const { return standbys_[die].order; }
  // The die has ended that order by itself. Note every step that it has finished first.
  void note_lapse(std::uint32_t die);
  // Ends all orders. Any steps in flight may never finish.
  void stand_down();

 private:
  struct Standby {
    StandbyPolicy policy;
    std::uint32_t order = 0;  // The number of the step that it follows.
    std::uint32_t waiting = 0;
  };

  void launch_ready_steps(std::uint32_t die, const Limits& limits);
  void permit_steps(std::uint32_t die);
  bool add_waiting_steps(std::uint32_t die);
  bool is_next_usual(std::uint32_t die) const;
  bool is_next_on_standby(std::uint32_t die) const;
  void close(std::uint32_t die);

  Dies& dies_;
  Flow& flow_;
  std::array<Standby, kernels::kMaxStages> standbys_;
};

}  // namespace diemux::pipeline
