#include "kernels/selftest/selftest.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/cpu/cpu_die.h"

namespace diemux::kernels::selftest {
namespace {

bool agree(const TokenLogprob& got, const TokenLogprob& wanted) {
  return got.token == wanted.token && std::abs(got.logprob - wanted.logprob) <= 1e-4F;
}

// Says what is wrong with one row, if anything.
std::string compare(const Output& got, const Output& wanted, float tolerance, float& worst_error) {
  float largest = 0;
  for (const float logit : wanted.logits) largest = std::max(largest, std::abs(logit));
  for (std::size_t token = 0; token < wanted.logits.size(); ++token) {
    const float error = std::abs(got.logits[token] - wanted.logits[token]) / largest;
    if (!(error <= tolerance)) {
      return fmt::format("logit {} is {} and the CPU's is {}", token, got.logits[token],
                         wanted.logits[token]);
    }
    worst_error = std::max(worst_error, error);
  }
  const Prediction& mine = got.prediction;
  const Prediction& theirs = wanted.prediction;
  // Between two logits within the tolerance, greedy choice may go either way.
  const bool is_close_call =
      mine.chosen.token < wanted.logits.size() && mine.chosen.token != theirs.chosen.token &&
      std::abs(wanted.logits[mine.chosen.token] - wanted.logits[theirs.chosen.token]) <=
          2 * tolerance * largest;
  if (mine.status != theirs.status || !(is_close_call || agree(mine.chosen, theirs.chosen))) {
    return fmt::format("it drew token {} (status {}) and the CPU drew {} (status {})",
                       mine.chosen.token, static_cast<int>(mine.status), theirs.chosen.token,
                       static_cast<int>(theirs.status));
  }
  return std::equal(mine.top, mine.top + kMaxTopLogprobs, theirs.top, agree)
             ? ""
             : "its top logprobs differ from the CPU's";
}

bool same_bits(const Output& a, const Output& b) {
  return std::memcmp(a.logits.data(), b.logits.data(), a.logits.size() * sizeof(float)) == 0 &&
         a.prediction.chosen.token == b.prediction.chosen.token;
}

}  // namespace

Verdict judge(const Lease& lease, Die& die, const Case& judged, std::span<std::byte> shared) {
  const std::unique_ptr<Die> reference = cpu::open_die();
  reference->share(Lease::permanent(), shared);
  const Outputs wanted = play(Lease::permanent(), *reference, judged, judged.script, shared);
  const Outputs got = play(lease, die, judged, judged.script, shared);
  const Outputs regrouped = play(lease, die, judged, judged.regrouped, shared);

  Verdict verdict;
  for (const auto& [place, output] : wanted) {
    std::string fault = compare(got.at(place), output, judged.tolerance, verdict.worst_error);
    if (fault.empty() && !same_bits(got.at(place), regrouped.at(place))) {
      fault = "the result changes with the chunk or the batch";
    }
    if (fault.empty()) continue;
    verdict.failure = fmt::format("sequence {}, position {}: {}", place.first, place.second, fault);
    break;
  }
  return verdict;
}

}  // namespace diemux::kernels::selftest
