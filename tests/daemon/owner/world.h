#pragma once

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <set>

#include "barswap/slot/slot.h"
#include "daemon/owner/arbiter.h"

namespace diemux::owner {

// A slot and its workers, which fail the test whenever the slot rule is broken.
class World final : public barswap::Slot, public Workers {
 public:
  // Faults. The first is by die, and the others are by place.
  std::set<std::uint32_t> unreachable, unstoppable, unkillable, unbindable;

  Time time;
  std::set<std::uint32_t> running, touched;
  std::optional<std::uint32_t> visiting;
  std::vector<std::uint32_t> granted, ended, abandoned;
  struct Report {
    Loss loss;
    std::string cause;
  };
  std::map<std::uint32_t, Report> lost;
  std::unique_ptr<protocol::Bulletin> bulletin = std::make_unique<protocol::Bulletin>();
  Arbiter arbiter{*this, *this, *bulletin};

  explicit World(std::uint32_t dies, bool with_workers = true) : Slot(dies) {
    for (std::uint32_t die = 0; die < dies && with_workers; ++die) add(die);
  }

  void add(std::uint32_t die) {
    running.insert(die);
    calls_[die] = 0;
    arbiter.add(die);
  }
  void ask(std::uint32_t die, std::uint32_t urgency = 1) {
    arbiter.request({protocol::VisitRequest::Kind::kVisit, die, ++calls_[die], urgency, 1000});
  }
  void release() {
    const std::uint32_t die = std::exchange(visiting, std::nullopt).value();
    EXPECT_TRUE(arbiter.release(die, calls_[die]));
  }
  void run_visits() {
    for (arbiter.advance(); visiting; arbiter.advance()) release();
  }

  bool exclusive() const override { return true; }
  Time now() const override { return time; }

  bool pause(std::uint32_t die) override {
    EXPECT_NE(visiting, die) << "paused in the middle of a visit";
    if (unstoppable.contains(die) && touched.contains(die)) return false;
    running.erase(die);
    return true;
  }
  void grant(std::uint32_t die) override {
    EXPECT_EQ(holder(), protocol::die_at(die));
    EXPECT_EQ(bulletin->holder, protocol::die_at(die));
    EXPECT_FALSE(visiting);
    if (unbindable.contains(die)) throw std::runtime_error("cannot bind");
    running.insert(die);
    touched.insert(die);
    granted.push_back(die);
    visiting = die;
  }
  bool end(std::uint32_t die, bool) override {
    EXPECT_TRUE(!touched.contains(die) || holder() == protocol::die_at(die))
        << "ended out of the slot";
    if (visiting == die) visiting.reset();
    if (unkillable.contains(die) && touched.contains(die)) return false;
    running.erase(die);
    touched.erase(die);
    ended.push_back(die);
    return true;
  }
  void abandon(std::uint32_t die) override { abandoned.push_back(die); }
  void report_lost(std::uint32_t die, Loss loss, const std::string& cause) override {
    lost[die] = {loss, cause};
  }

 private:
  void move(std::optional<std::uint32_t>, std::optional<std::uint32_t> to) override {
    EXPECT_TRUE(running.empty()) << "the slot moved under a running worker";
    EXPECT_EQ(bulletin->holder, protocol::kNobody);
    time += std::chrono::milliseconds(1);
    if (to && unreachable.contains(*to)) throw barswap::SlotError("no window");
  }

  std::map<std::uint32_t, std::uint32_t> calls_;
};

}  // namespace diemux::owner
