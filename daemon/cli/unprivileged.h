#pragma once

#include <functional>

namespace diemux::cli {

// Runs `work` in a child that is not root, and says whether it succeeded. What it throws is
// printed.
bool run_unprivileged(const std::function<void()>& work);

}  // namespace diemux::cli
