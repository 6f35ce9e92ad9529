#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "barswap/state/rig_state.h"
#include "barswap/topology/survey.h"
#include "daemon/owner/owner.h"

namespace diemux::launch {

// A note lies on disk during each step that has frozen such machines, for `doctor` to find.
class NvidiaDriver final : public owner::Driver {
 public:
  explicit NvidiaDriver(barswap::Survey survey) : survey_(std::move(survey)) {}

  std::string attach(std::uint32_t die) override;
  void first_visit_ended() override { step_.reset(); }
  void detach(std::uint32_t die) override;

 private:
  void begin(const char* doing, std::uint32_t die);

  barswap::Survey survey_;
  barswap::RigState state_;
  std::optional<barswap::RiskyStep> step_;
};

}  // namespace diemux::launch
