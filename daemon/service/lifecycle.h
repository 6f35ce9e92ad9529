#pragma once

// What a model must do next, from its opening to its end. Pure: it touches no die, file or clock.
// Its caller asks for a task, does it, reports how that went, and asks again.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/service/residency.h"
#include "daemon/service/rota.h"

namespace diemux::service {

enum class ModelState { kLoading, kReady, kFailed, kUnloading, kRecovering };
const char* name_of(ModelState state);

// A model keeps its spare dies while a long request needs them, but nobody waits longer than this.
inline constexpr protocol::Duration kLongestAsking = std::chrono::minutes(15);

// Where one die's share of a plan goes. Here each such share is called a stage.
struct Berth {
  std::uint32_t die = 0;
  DieSet stand_ins;         // The dies that could take the stage as it is.
  std::uint64_t bytes = 0;  // That it leaves no neighbour.
};

struct Task {
  enum class Kind {
    kWait,     // Until `until`, or any change to the lifecycle or the residency.
    kOpen,     // Read the model's header.
    kPlan,     // Choose dies among its own and the vacant ones.
    kRetire,   // End the worker of `stage`.
    kLoad,     // Fill the empty stages, on dies(), and bring the others to rest.
    kServe,    // Run the engine.
    kRelease,  // End every worker.
    kEnd,      // Fail its requests with end_reason(). There is no further task.
  };
  Kind kind = Kind::kWait;
  std::uint32_t stage = 0;
  protocol::Time until = protocol::kNever;
  bool is_last_try = false;  // Of a plan: any will do, whatever it means for the requests.
  bool may_borrow = false;   // It may take spare dies,
  bool may_ask = false;      // and may wait for those that other models have taken.
};

class Lifecycle {
 public:
  struct Settings {
    // How long after a fault it may wait for dies. A load that has begun is not cut short.
    protocol::Duration recovery_timeout{};
    bool queues = false;  // See Residency::enter().
    // An earlier server has had it. Otherwise a die that fails the first load fails the model, for
    // the set-up is then at fault.
    bool is_inherited = false;
    // If its first plan finds no room, it waits for that until stop_waiting_for_room().
    bool waits_for_room = false;
  };

  Lifecycle(Residency& residency, const Settings& settings);
  // Before the first task: it has workers already, and these stages hold their weights.
  void inherit(const std::vector<Berth>& berths, DieSet loaded_stages, bool borrows = false);

  Task next(protocol::Time now);

  // Exactly one of these five follows each task but kWait and kEnd, unless it was broken off.
  void done();
  // False if another model has taken one of the dies, or some of its memory, meanwhile.
  bool planned(std::vector<Berth> berths, bool borrows = false);
  void found_no_room(const std::string& why);
  void needs_borrowed_dies(protocol::Time now);
  void failed(const rig::Failure& failure, protocol::Time now);

  // Before inherit(), or before a plan while it has no dies. See Residency.
  void set_guest(bool is_guest) { residency_.set_guest(tenant_, is_guest); }
  // After kOpen: the inherited weights are of another file.
  void disown_weights() { must_release_ = !stages_.empty(); }
  // At any time.
  void unload(const std::string& reason);
  // At any time: a request is too long for it to do without its spare dies.
  void set_tied_down(bool is_tied_down) { is_tied_down_ = is_tied_down; }
  // At any time.
  void stop_waiting_for_room() { settings_.waits_for_room = false; }
  // Whether the task under way should be broken off.
  bool must_break_off() const;

  ModelState state() const;
  // Why it has failed, or what it is recovering from.
  const std::string& failure() const { return failure_; }
  const std::string& end_reason() const { return unloading_ ? *unloading_ : failure_; }
  bool waits_for_room() const { return settings_.waits_for_room && !has_served_; }
  // `usable` are the dies that it would take, were they free.
  Sighting sighting(DieSet usable) const;
  bool has_served() const { return has_served_; }
  // Whether its dies are free again, for good.
  bool is_over() const { return task_.kind == Task::Kind::kEnd; }
  // One for each stage; none while it has no plan.
  std::vector<std::uint32_t> dies() const;
  bool is_asked_for_dies() const { return residency_.is_asked(tenant_); }
  DieSet borrowers_dies() const { return residency_.held_by_borrowers(tenant_); }
  // What a plan must leave on each die.
  const DieBytes& count_neighbours() { return neighbours_ = residency_.neighbours_of(tenant_); }
  std::vector<std::uint32_t> others_dies() const { return residency_.held_by_others(tenant_); }

 private:
  enum class Condition {
    kEmpty,
    kLoading,
    kLoaded,
    kSpent,  // It may have a worker, which is of no more use.
  };
  struct Stage {
    Berth berth;
    Condition condition = Condition::kEmpty;
    DieSet claimed;  // Its die, and those that it has left since its last load.
  };

  Task choose(protocol::Time now);
  Task find_room(protocol::Time now);
  void take_stock(protocol::Time now);
  bool fill_empty_stages();
  bool must_give_back() const { return residency_.is_asked(tenant_) && !is_tied_down_; }
  void stop_asking();
  void begin_recovery(const std::string& cause, protocol::Time now);
  void give_up(const std::string& cause);
  void adopt(const std::vector<Berth>& berths);
  void update_claims();
  DieSet vacant() const { return residency_.vacant(residency_.is_guest(tenant_)); }

  Residency& residency_;
  Settings settings_;
  Residency::Tenant tenant_;
  Task task_;

  bool is_open_ = false;
  std::vector<Stage> stages_;
  std::vector<Berth> next_berths_;  // A new plan, for when the old one's workers have gone.
  bool next_borrows_ = false;
  bool is_tied_down_ = false;
  std::optional<protocol::Time> asks_until_;
  bool has_asked_in_vain_ = false;
  bool must_release_ = false;
  bool is_at_rest_ = false;  // Loaded, with no step in flight.
  bool has_served_ = false;

  std::string failure_;
  protocol::Time resume_at_;
  std::optional<protocol::Time> deadline_;  // Set while it recovers.
  std::uint64_t planning_version_ = 0;      // Of the residency, as the last kPlan began.
  DieBytes neighbours_{};
  std::optional<std::string> no_room_;  // Why the last kPlan failed.
  bool has_given_up_ = false;
  std::optional<std::string> unloading_;
};

}  // namespace diemux::service
