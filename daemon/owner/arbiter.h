#pragma once

// Decides who holds the slot, and keeps the slot rule. It touches the world only through the Slot
// and the Workers that it is given, so tests run it against fakes.
//
// A worker is known by its place. The slot is held by a die, and so serves both of its places.

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "barswap/slot/slot.h"
#include "daemon/protocol/bulletin.h"
#include "daemon/protocol/clock.h"
#include "daemon/protocol/records.h"

namespace diemux::owner {

using protocol::Loss;
using protocol::Time;

// Each call returns within a deadline of its own.
class Workers {
 public:
  virtual ~Workers() = default;

  virtual Time now() const = 0;
  // True once none of the worker's threads runs.
  virtual bool pause(std::uint32_t place) = 0;
  // Resumes the worker and starts its visit. Throws if the die cannot be made ready.
  virtual void grant(std::uint32_t place) = 0;
  // Has the worker exit, or kills it, and lets the driver clean up. False if it will not die.
  virtual bool end(std::uint32_t place, bool ask_first) = 0;
  // Gives up on a worker whose die cannot get the slot.
  virtual void abandon(std::uint32_t place) = 0;
  // Tells the server.
  virtual void report_lost(std::uint32_t place, Loss loss, const std::string& cause) = 0;
};

class Arbiter {
 public:
  // How long a visit may still last once its die is to be retired.
  static constexpr protocol::Duration kLastVisit = std::chrono::seconds(5);

  Arbiter(barswap::Slot& slot, Workers& workers, protocol::Bulletin& bulletin);

  // A new worker, which has made no device call.
  void add(std::uint32_t place);
  bool has_worker(std::uint32_t place) const { return tenants_[place].present; }

  void request(const protocol::VisitRequest& request);
  // False if the worker had no visit to end.
  bool release(std::uint32_t place, std::uint32_t calls);
  // The worker died or broke the protocol. It is reported, then retired.
  void lose(std::uint32_t place, const std::string& cause, Loss loss = Loss::kCrashed);
  void retire(std::uint32_t place);

  // Does all that can be done now. Returns when it must be called again at the latest.
  Time advance();

  // Not empty once a worker that would not die has taken the slot for good.
  const std::string& pinned_reason() const { return pinned_reason_; }

 private:
  struct Tenant {
    bool present = false;
    bool touched = false;  // Its worker may have called the driver.
    bool paused = false;
    bool retiring = false;
    std::uint32_t calls_sent = 0;
    std::uint32_t calls_made = 0;
    std::uint32_t urgency = 0;
    protocol::Duration patience{0};
    Time since;

    bool has_calls() const { return !protocol::reached(calls_made, calls_sent); }
  };
  struct Visit {
    std::uint32_t place;
    Time start;
    Time deadline;
  };

  std::optional<std::uint32_t> choose() const;
  void serve(std::uint32_t place);
  void move_slot(std::uint32_t place);
  void pause(std::uint32_t place);
  void end(std::uint32_t place, bool ask_first);
  void abandon(std::uint32_t place, const std::string& cause);
  void end_visit();
  void record(protocol::SlotEvent::Kind kind, std::uint32_t place, Time start, Time end);

  barswap::Slot& slot_;
  Workers& workers_;
  protocol::Bulletin& bulletin_;
  std::array<Tenant, protocol::kMaxPlaces> tenants_;
  std::optional<Visit> visit_;
  std::optional<std::uint32_t> expected_;
  std::string pinned_reason_;
};

}  // namespace diemux::owner
