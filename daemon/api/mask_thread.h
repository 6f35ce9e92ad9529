#pragma once

#include <cstdint>
#include <memory>

#include "daemon/engine/job.h"
#include "model/grammar/grammar.h"

namespace diemux::api {

// Works out one reply's masks on a thread of its own, so that only that reply waits for a slow
// one. The engine's side allocates nothing after the first mask. Destruction cancels the work, and
// does not wait for it.
std::unique_ptr<engine::Constraint> make_mask_thread(std::unique_ptr<grammar::Matcher> matcher,
                                                     std::uint32_t vocabulary);

}  // namespace diemux::api
