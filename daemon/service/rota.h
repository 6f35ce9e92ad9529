#pragma once

// Which models are on the dies, when there is no room for all that requests ask for. Pure.
//
// One model at a time is called in: the one whose request has waited longest. If it lacks room, the
// others leave one by one, the least recently used first. A model is sure of a turn several times
// as long as its load, unless it falls idle. After that it takes no new requests, and leaves when
// it has answered those that it has.

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/service/residency.h"

namespace diemux::service {

inline constexpr int kLoadsPerTurn = 4;
inline constexpr protocol::Duration kShortestTurn = std::chrono::seconds(1);
// A model that has had no request for as long as its load took, or for this long, is idle. A tool
// loop's next request comes sooner.
inline constexpr protocol::Duration kLongestPause = std::chrono::seconds(3);

// What a model is doing.
struct Sighting {
  enum class Presence { kAbsent, kArriving, kLacksRoom, kServing, kLeaving, kFailed };

  Presence presence = Presence::kAbsent;
  DieSet dies;  // Those that it holds; or, if it lacks room, those that it could use.
  bool is_guest = false;
};

class Rota {
 public:
  using Waiter = std::uint64_t;

  struct Orders {
    std::optional<std::string> load;
    std::optional<std::string> give_up;  // Nobody is left to make room for it.
    std::vector<std::string> evict;
    // Each of these has entered.
    std::vector<std::pair<std::string, Waiter>> admit;
  };

  // A model that is being loaded now, or one that waits for a request. Either may be known already.
  void add_resident(const std::string& model, protocol::Time now);
  void add_cold(const std::string& model) { places_[model].gate = Gate::kOut; }
  // Returns those who waited for it.
  std::set<Waiter> remove(const std::string& model);

  // False if the request must wait. Otherwise the model stays until the request has left.
  bool enter(const std::string& model);
  void leave(const std::string& model, protocol::Time now);
  // Later waiters have higher numbers.
  Waiter wait(const std::string& model);
  void stop_waiting(Waiter waiter);

  std::size_t waiting_for(const std::string& model) const;
  // Evicted, or never loaded; and not called since.
  bool is_out(const std::string& model) const { return has_gate(model, Gate::kOut); }
  bool is_called(const std::string& model) const { return has_gate(model, Gate::kCalled); }
  // If so, decide() has nothing to do.
  bool is_calm() const;

  // `seen` is of one moment, and a model that it lacks is absent. While any request waits, call it
  // several times a second.
  Orders decide(const std::map<std::string, Sighting>& seen, protocol::Time now);

 private:
  enum class Gate { kOpen, kClosing, kOut, kCalled };

  struct Place {
    Gate gate = Gate::kOut;
    Sighting seen;
    std::uint32_t requests = 0;
    std::set<Waiter> waiters;
    protocol::Time loading_since;
    std::optional<protocol::Time> ready_at;
    protocol::Time used_at;

    protocol::Duration load_time() const { return ready_at.value() - loading_since; }
    bool has_had_turn(protocol::Time now) const;
    bool may_leave(protocol::Time now) const;
  };
  using Entry = std::pair<const std::string, Place>;

  bool has_gate(const std::string& model, Gate gate) const;
  void call_next(protocol::Time now, Orders& orders);
  void make_room(const Entry& newcomer, protocol::Time now, Orders& orders);

  std::map<std::string, Place> places_;
  Waiter last_waiter_ = 0;
};

}  // namespace diemux::service
