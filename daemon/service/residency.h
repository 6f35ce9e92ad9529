#pragma once

// Which model has which dies. Pure.
//
// A die holds at most one model that generates, and one guest: a model that embeds or reranks.
// Each sees only its own kind as an obstacle, and the other as memory that is taken.

#include <array>
#include <bitset>
#include <cstdint>
#include <deque>
#include <set>
#include <utility>
#include <vector>

#include "daemon/rig/roster.h"

namespace diemux::service {

using DieSet = std::bitset<protocol::kMaxDies>;
using DieBytes = std::array<std::uint64_t, protocol::kMaxDies>;

class Residency {
 public:
  using Tenant = std::uint64_t;

  Residency() = default;
  explicit Residency(rig::Roster roster) : roster_(std::move(roster)) {}

  // Changes with all that a plan depends on, and so says when another try is worth making.
  std::uint64_t version() const { return version_; }

  const rig::Roster& roster() const { return roster_; }
  bool is_usable(std::uint32_t die) const;
  void set_enabled(std::uint32_t die, bool enabled);
  // See rig::Roster::note().
  protocol::Duration note(const rig::Failure& failure, protocol::Time now);

  // Those that queue get their first dies in order, and so the same ones at every start.
  Tenant enter(bool queues);
  bool must_wait(Tenant tenant) const;
  void leave_queue(Tenant tenant);

  // While it holds no die.
  void set_guest(Tenant tenant, bool is_guest);
  bool is_guest(Tenant tenant) const { return guests_.contains(tenant); }
  // What the models of the other kind take.
  DieBytes neighbours_of(Tenant tenant) const;

  // Usable, and nobody's.
  DieSet vacant(bool for_guest = false) const;
  std::vector<std::uint32_t> held_by_others(Tenant tenant) const;
  DieSet held_by(Tenant tenant) const;
  // Gives it exactly `dies`, of which none may be another's.
  void hold(Tenant tenant, DieSet dies, const DieBytes& bytes = {});

  // A model borrows spare dies only while no other is about to need dies.
  bool may_borrow(Tenant tenant) const;
  void set_borrowing(Tenant tenant, bool borrows);
  // All dies of the other models that have borrowed some.
  DieSet held_by_borrowers(Tenant tenant) const;
  // While any model asks, the others give their spare dies back.
  void set_asking(Tenant tenant, bool asks);
  bool is_asked(Tenant tenant) const;
  bool is_anyone_asking() const { return !askers_.empty(); }

 private:
  struct Holder {
    Tenant tenant = 0;  // 0 for none.
    std::uint64_t bytes = 0;

    bool operator==(const Holder&) const = default;
  };

  std::uint32_t place_of(Tenant tenant, std::uint32_t die) const {
    return protocol::place_on(die, is_guest(tenant));
  }

  rig::Roster roster_;
  std::uint64_t version_ = 0;
  Tenant last_tenant_ = 0;
  std::deque<Tenant> queue_;
  std::set<Tenant> borrowers_;
  std::set<Tenant> askers_;
  std::set<Tenant> guests_;
  std::array<Holder, protocol::kMaxPlaces> holders_{};
};

}  // namespace diemux::service
