#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "barswap/slot/swap_slot.h"
#include "barswap/state/rig_state.h"

namespace diemux::barswap {

// "die 2 (0000:07:00.0)"
std::string name_of(const SurveyedDie& die);

// Takes a command's steps, or in a dry run only names them. A description completes "while ...".
class Steps {
 public:
  struct Options {
    bool dry_run = false;
    bool refuse_fatal_repeat = false;
  };

  // Throws unless the caller is root, or only asks for a dry run.
  explicit Steps(Options options);

  // A step that could freeze the machine, so a note of it reaches the disk first.
  void risky(const std::string& description, const std::function<void()>& action);

  // The slot is claimed at the first move, and until this object ends or lets go.
  void acquire(std::uint32_t die, bool reset = false);
  void release();
  void let_go_of_slot() { slot_.reset(); }

  // Both give a swapped die the slot first.
  void bind(const Survey& survey, const SurveyedDie& die);
  void unbind(const SurveyedDie& die);

 private:
  bool announce(const std::string& description) const;
  SwapSlot& slot();

  Options options_;
  RigState state_;
  std::string fatal_step_;
  std::unique_ptr<SwapSlot> slot_;
};

}  // namespace diemux::barswap
