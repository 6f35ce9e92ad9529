#pragma once

#include <string>
#include <string_view>

#include "daemon/protocol/clock.h"

namespace diemux::owner {

// Speaks sd_notify(3) to the service manager, if the environment names one.
class Supervisor {
 public:
  Supervisor();

  void notify(std::string_view state) const;
  // Says that the owner is alive, if that is due. Returns when it will be next.
  protocol::Time keep_alive();

 private:
  std::string socket_;
  protocol::Duration interval_{0};
  protocol::Time next_ = protocol::kNever;
};

}  // namespace diemux::owner
