#pragma once

// Plays a selftest case on ranks, with a process for each.

#include <functional>
#include <memory>
#include <optional>

#include "kernels/selftest/player.h"

namespace diemux::kernels::selftest {

struct RankPlay {
  std::function<std::unique_ptr<Die>()> open_die;
  Division division;
  Launching launching = Launching::kPlain;
  std::optional<std::uint32_t> rank_here;  // It runs in this process.
};

// Throws DieError if a rank or a step fails.
Outputs play_on_ranks(const Case& played, const RankPlay& how);

// Two stages with every kind of operation, an MTP head, and shapes that no rank count divides.
Case mixed_case();
// Attention and a delta net whose heads are whole slices of the products after them.
Case sliced_outputs_case();
// Draws of every kind, for which ranks keep back the logits that cannot matter.
Case sparse_logits_case();

}  // namespace diemux::kernels::selftest
