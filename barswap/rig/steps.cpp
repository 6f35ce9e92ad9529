#include "barswap/rig/steps.h"

#include <fmt/core.h>
#include <unistd.h>

#include "barswap/nvidia/nvidia.h"

namespace diemux::barswap {

std::string name_of(const SurveyedDie& die) {
  return fmt::format("die {} ({})", die.index, die.address);
}

Steps::Steps(Options options) : options_(options) {
  if (!options.dry_run && ::geteuid() != 0) throw std::runtime_error("this needs root; use sudo");
  if (!options.refuse_fatal_repeat) return;
  const std::optional<UnfinishedStep> step = state_.unfinished_step();
  if (step && step->earlier_boot) fatal_step_ = step->description;
}

// Returns whether to take the step. stderr is unbuffered, so the line is out before it runs.
bool Steps::announce(const std::string& description) const {
  fmt::print(options_.dry_run ? stdout : stderr, "{}{}\n", options_.dry_run ? "dry run: " : "",
             description);
  return !options_.dry_run;
}

void Steps::risky(const std::string& description, const std::function<void()>& action) {
  if (description == fatal_step_) {
    throw std::runtime_error(
        fmt::format("the machine went down the last time, while {}. Change something (fewer "
                    "--cards, --no-reset, the other --layout), or add --retry",
                    description));
  }
  if (!announce(description)) return;
  const RiskyStep note(state_, description);
  // Should the machine freeze, no other file is left half written.
  ::sync();
  action();
}

SwapSlot& Steps::slot() {
  if (!slot_) slot_ = SwapSlot::open();
  return *slot_;
}

void Steps::acquire(std::uint32_t die, bool reset) {
  if (reset) {
    risky(fmt::format("resetting die {} and giving it the slot", die),
          [&] { slot().acquire_and_reset(die); });
  } else if (announce(fmt::format("giving the slot to die {}", die))) {
    slot().acquire(die);
  }
}

void Steps::release() {
  if (announce("emptying the slot")) slot().release();
}

void Steps::bind(const Survey& survey, const SurveyedDie& die) {
  if (die.swappable) acquire(die.index);
  risky("binding nvidia to " + name_of(die), [&] {
    fmt::print(stderr, "{} is {}\n", name_of(die), attach_die(survey, die.index).path);
  });
}

void Steps::unbind(const SurveyedDie& die) {
  if (die.swappable) acquire(die.index);
  risky("unbinding nvidia from " + name_of(die), [&] { detach_die(die); });
}

}  // namespace diemux::barswap
