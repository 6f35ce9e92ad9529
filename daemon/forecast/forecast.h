#pragma once

// What the daemon's scheduler makes of modelled K80 dies. A model, never a measurement.

#include <cstdint>

#include "daemon/forecast/modelled_pipeline.h"
#include "model/arch/model.h"
#include "model/split/plan.h"

namespace diemux::forecast {

inline constexpr std::uint32_t kUserPromptTokens = 128;
inline constexpr std::uint32_t kUserReplyTokens = 384;

struct Workload {
  std::uint32_t prompt_tokens = 0;  // Of the long prompt.
  std::uint32_t users = 0;          // Each with a short prompt and a reply of the sizes above.
};

struct Figures {
  double prompt_s = 0;
  double one_user_tokens_per_s = 0;
  // While all users stream.
  double users_tokens_per_s = 0;
  double users_busy_share = 0;
  // Of the long prompt with one user streaming beside it.
  double shared_prompt_s = 0;
  double longest_token_gap_s = 0;
};

// Throws std::runtime_error if the plan has no room for the workload.
Figures forecast(const arch::Model& model, const split::Plan& plan, const ModelledSlot& slot,
                 const Workload& workload);

// The plan's drafter guesses, or else lookup does.
struct Assumption {
  double acceptance = 0;           // Of each guess, if those before it were right.
  std::uint32_t fixed_tokens = 0;  // As in engine::Speculation.
};

// One user's tokens a second, over enough replies for luck to even out.
double forecast_speculation(const arch::Model& model, const split::Plan& plan,
                            const ModelledSlot& slot, const Assumption& assumed);

}  // namespace diemux::forecast
