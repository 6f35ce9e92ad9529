#pragma once

// Plays a case's script on a die. One die takes the stages in turn, or one rank of each.

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "kernels/die/die.h"
#include "kernels/ops/ranks.h"
#include "kernels/ops/ring.h"
#include "kernels/selftest/case.h"

namespace diemux::kernels::selftest {

// The host memory that a player needs to have been shared with the die.
inline constexpr std::size_t kSharedBytes = std::size_t{64} << 20;

struct Output {
  std::vector<float> logits;
  Prediction prediction;
};
// By sequence and position. The drafts of pass n count as sequence + n * kSequences.
using Outputs = std::map<std::pair<std::uint32_t, std::uint32_t>, Output>;

// On standby, each step of generated rows lies between steps that lapse or are dismissed.
enum class Launching : std::uint8_t { kPlain, kProfiled, kOnStandby };

class Player {
 public:
  // Writes all of the script's steps into a ring at the start of `shared`.
  Player(const Case& played, const Script& script, std::span<std::byte> shared,
         const Division& division = {});

  // Loads the stage, uploads its weights and runs every step.
  void run_stage(const Lease& lease, Die& die, std::uint32_t index,
                 Launching launching = Launching::kPlain);
  // The same in two parts, for a stage's ranks, which must run at the same time.
  void load(const Lease& lease, Die& die, std::uint32_t stage, std::uint32_t rank = 0,
            const std::function<void(Program&)>& adjust = {});
  void run_steps(const Lease& lease, Die& die, std::uint32_t stage, std::uint32_t rank = 0,
                 Launching launching = Launching::kPlain);
  // Throws DieError if a step failed.
  Outputs outputs() const;

  const RingShape& shape() const { return shape_; }
  const std::vector<StepForm>& forms() const { return forms_; }

 private:
  void write_steps();
  void run_on_standby(const Lease& lease, Die& die, std::uint32_t place, const StepForm& form);
  void fill(std::uint32_t stage, TensorId id, std::span<std::byte> bytes) const;
  void fill_cut(std::uint32_t stage, const Tensor& own, const Cut& cut, std::byte* bytes) const;

  const Case& case_;
  const Script& script_;
  Division division_;
  RingShape shape_;
  std::span<std::byte> ring_;
  std::span<std::byte> staging_;  // An equal part for each rank.
  std::vector<StepForm> forms_;
  // For each step, where its predictions belong. Those of wrong rows belong nowhere.
  std::vector<std::vector<std::optional<Outputs::key_type>>> places_;
};

// False if there are none.
bool have_same_bits(const Outputs& a, const Outputs& b);

Outputs play(const Lease& lease, Die& die, const Case& played, const Script& script,
             std::span<std::byte> shared, Launching launching = Launching::kPlain);

}  // namespace diemux::kernels::selftest
