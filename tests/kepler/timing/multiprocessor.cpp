#include "tests/kepler/timing/multiprocessor.h"

#include <algorithm>
#include <utility>

namespace diemux::kepler {
namespace {

// For a warp's 32 results: 192, 160, 64, 32, 64 and 32 a clock, in the order of Unit.
constexpr std::array kUnitClocks = {1.0 / 6, 1.0 / 5, 1.0 / 2, 1.0, 1.0 / 2, 1.0};
constexpr Clock kClocksPerWarpStart = 4;

}  // namespace

Multiprocessor::ResidentWarp::ResidentWarp(const Grid& grid, ResidentBlock& own_block,
                                           std::uint32_t index)
    : block(own_block), warp(grid, own_block.block, index) {}

Multiprocessor::Multiprocessor(const Parameters& parameters, MemorySystem& memory, const Grid& grid,
                               const std::vector<IssueRule>& rules,
                               std::vector<LineProfile>& profile)
    : parameters_(parameters),
      grid_(grid),
      rules_(rules),
      profile_(profile),
      paths_(parameters, memory) {}

void Multiprocessor::start_block(std::uint64_t index, Clock now) {
  auto vacant = std::ranges::find_if(blocks_, [](const auto& old) { return old->living == 0; });
  if (vacant == blocks_.end()) {
    vacant = blocks_.insert(vacant, std::make_unique<ResidentBlock>());
    (*vacant)->block.seat = static_cast<std::uint32_t>(blocks_.size() - 1);
    for (std::uint32_t w = 0; w < grid_.threads / kLanes; ++w) {
      (*vacant)->warps.emplace_back(grid_, **vacant, w);
    }
  }
  ResidentBlock& block = **vacant;
  block.block.start(grid_, index);
  ++block_count_;
  for (ResidentWarp& resident : block.warps) {
    resident.warp.start();
    resident.read_only_loads.clear();
    resident.code_line = 0;
    resident.issued_at = now;
    resident.ready_at =
        std::max(paths_.fetch(0, now), now + static_cast<Clock>(parameters_.block_latency) +
                                           kClocksPerWarpStart * block.living++);
    resident.scheduler = next_scheduler_++ % kSchedulers;
    Scheduler& scheduler = schedulers_[resident.scheduler];
    scheduler.warps.push_back(&resident);
    if (scheduler.warps.size() == 1 || scheduler.wake_at > resident.ready_at) {
      scheduler.wake_at = resident.ready_at;
    }
  }
}

void Multiprocessor::advance(Clock until) {
  while (now_ < until) {
    // No scheduler always has the first choice of the units.
    for (std::uint32_t turn = 0; turn < kSchedulers; ++turn) {
      Scheduler& scheduler = schedulers_[(now_ + turn) % kSchedulers];
      if (scheduler.wake_at <= now_) schedule(scheduler);
    }
    Clock next = until;
    for (const Scheduler& scheduler : schedulers_) next = std::min(next, scheduler.wake_at);
    now_ = std::max(now_ + 1, next);
  }
}

// It stays with a warp for as long as that can go on, and then takes the oldest that is ready.
void Multiprocessor::schedule(Scheduler& scheduler) {
  if (scheduler.last != nullptr && try_issue(scheduler, *scheduler.last)) return;
  Clock next = kNever;
  for (ResidentWarp* resident : scheduler.warps) {
    if (try_issue(scheduler, *resident)) return;
    next = std::min(next, resident->ready_at);
  }
  scheduler.wake_at = next;
}

bool Multiprocessor::try_issue(Scheduler& scheduler, ResidentWarp& resident) {
  if (resident.ready_at > now_) return false;
  const Warp& warp = resident.warp;
  const std::uint32_t line = warp.line();
  const std::vector<Instruction>& code = grid_.kernel.code;
  resident.ready_at = unit_open_at(resident, code[line].unit);
  if (resident.ready_at > now_) return false;

  issue(scheduler, resident);
  const bool is_pair = rules_[line].pairs_with_next && warp.line() == line + 1 &&
                       !warp.has_exited() && !warp.is_at_barrier && resident.ready_at <= now_ &&
                       takes_as_second(resident, code[line].unit, code[line + 1].unit);
  if (is_pair) issue(scheduler, resident);
  scheduler.debt += is_pair ? rules_[line + 1].paired_bank_clocks : rules_[line].bank_clocks;
  const auto lost = static_cast<Clock>(scheduler.debt);
  scheduler.debt -= static_cast<float>(lost);
  scheduler.wake_at = now_ + 1 + lost;
  scheduler.last = &resident;

  ResidentBlock& block = resident.block;
  if (warp.has_exited()) retire(scheduler, resident);
  if (warp.is_at_barrier) {
    resident.ready_at = kNever;
    ++block.at_barrier;
  }
  if (block.at_barrier > 0 && block.at_barrier == block.living) open_barrier(block);
  return true;
}

Clock Multiprocessor::unit_open_at(const ResidentWarp& resident, Unit unit) const {
  if (unit <= Unit::kSpecial) {
    return static_cast<Clock>(units_[static_cast<std::size_t>(unit)].free_at() - 0.5);
  }
  if (unit == Unit::kReadOnlyLoad) return paths_.read_only_open_at(resident.scheduler);
  return unit >= Unit::kShuffle && unit <= Unit::kPrefetch ? paths_.load_store_open_at() : 0;
}

bool Multiprocessor::takes_as_second(const ResidentWarp& resident, Unit first, Unit second) {
  if (unit_open_at(resident, second) > now_) return false;
  if (!is_arithmetic(first) || !is_arithmetic(second)) return true;
  return std::exchange(shared_cores_used_at_[resident.scheduler / 2], now_) != now_;
}

void Multiprocessor::issue(Scheduler& scheduler, ResidentWarp& resident) {
  Warp& warp = resident.warp;
  const std::uint32_t line = warp.line();
  const Instruction& instruction = grid_.kernel.code[line];
  ++profile_[line].issues;
  profile_[line].clocks += now_ - std::exchange(resident.issued_at, now_);

  const bool has_lanes = warp.step() != 0;
  resident.ready_at = now_ + (rules_[line].pairs_with_next ? 0 : rules_[line].hold);
  const auto [done_at, replays] = occupy(resident, instruction, has_lanes);
  scheduler.debt += static_cast<float>(replays);
  std::fill_n(&resident.registers[instruction.result], instruction.result_count, done_at);
  if (instruction.predicate_result != kDiscardPredicate) {
    resident.predicates[instruction.predicate_result] =
        std::max(done_at, now_ + static_cast<Clock>(parameters_.arithmetic_latency));
  }
  if (instruction.sets_flags) resident.flags = done_at;
  if (warp.has_exited()) return;
  if (warp.line() != line + 1) {
    resident.ready_at =
        std::max(resident.ready_at, now_ + static_cast<Clock>(parameters_.branch_latency));
  }
  resident.ready_at = std::max(resident.ready_at, operands_ready_at(resident));
}

DataPaths::Outcome Multiprocessor::occupy(ResidentWarp& resident, const Instruction& instruction,
                                          bool has_lanes) {
  const auto after = [this](double clocks) { return now_ + static_cast<Clock>(clocks); };
  const Unit unit = instruction.unit;
  if (unit <= Unit::kSpecial) {
    const auto index = static_cast<std::size_t>(unit);
    units_[index].take(static_cast<double>(now_), kUnitClocks[index]);
    return {
        after(is_arithmetic(unit) ? parameters_.arithmetic_latency : parameters_.special_latency)};
  }
  const Access& access = resident.warp.access;
  std::deque<Clock>& loads = resident.read_only_loads;
  switch (unit) {
    case Unit::kSystemRegister:
      return {after(parameters_.constant_latency)};
    case Unit::kShuffle:
      return paths_.exchange(now_, parameters_.shared_latency);
    case Unit::kConstantLoad:
      return paths_.exchange(now_, parameters_.constant_latency);
    case Unit::kShared:
      return has_lanes ? paths_.access_shared(instruction, access, now_) : DataPaths::Outcome{now_};
    case Unit::kGlobalLoad:
    case Unit::kGlobalStore:
    case Unit::kAtomic:
    case Unit::kPrefetch: {
      if (!has_lanes) return {now_};
      const DataPaths::Outcome outcome = paths_.access_global(instruction, access, now_);
      if (unit != Unit::kGlobalLoad) resident.stores = std::max(resident.stores, outcome.done_at);
      return outcome;
    }
    case Unit::kReadOnlyLoad: {
      // These return in order, and only TEXDEPBAR waits for them.
      const Clock done_at =
          has_lanes ? paths_.load_read_only(resident.scheduler, instruction, access, now_) : now_;
      loads.push_back(loads.empty() ? done_at : std::max(done_at, loads.back()));
      return {now_};
    }
    case Unit::kReadOnlyWait:
      for (; has_lanes && std::ssize(loads) > instruction.number; loads.pop_front()) {
        resident.ready_at = std::max(resident.ready_at, loads.front());
      }
      return {now_};
    case Unit::kFence:
      resident.ready_at =
          std::max(resident.stores, now_) + static_cast<Clock>(2 * parameters_.l2_latency);
      return {now_};
    default:
      return {now_};
  }
}

// Of the warp's next instruction, and its code.
Clock Multiprocessor::operands_ready_at(ResidentWarp& resident) {
  const Instruction& next = grid_.kernel.code[resident.warp.line()];
  Clock ready_at = resident.predicates[next.guard.index];
  for (std::uint32_t i = 0; i < next.read_count; ++i) {
    ready_at = std::max(ready_at, resident.registers[next.reads[i]]);
  }
  // A result may follow another through the same pipeline, but may not overtake a load.
  const auto pipeline = static_cast<Clock>(parameters_.arithmetic_latency);
  for (std::uint32_t i = 0; i < next.result_count; ++i) {
    ready_at = std::max(ready_at, resident.registers[next.result + i] - pipeline);
  }
  ready_at = std::max(ready_at, resident.predicates[next.predicates[0].index]);
  if (next.extends) ready_at = std::max(ready_at, resident.flags);
  const std::uint32_t code_line = next.address / kLineBytes;
  if (std::exchange(resident.code_line, code_line) == code_line) return ready_at;
  return std::max(ready_at, paths_.fetch(code_line, now_));
}

void Multiprocessor::retire(Scheduler& scheduler, ResidentWarp& resident) {
  std::erase(scheduler.warps, &resident);
  scheduler.last = nullptr;
  end_ = std::max({end_, now_ + 1, resident.stores});
  if (--resident.block.living == 0) --block_count_;
}

void Multiprocessor::open_barrier(ResidentBlock& block) {
  block.at_barrier = 0;
  for (ResidentWarp& resident : block.warps) {
    if (!std::exchange(resident.warp.is_at_barrier, false)) continue;
    resident.ready_at = std::max(now_ + static_cast<Clock>(parameters_.barrier_latency),
                                 operands_ready_at(resident));
    Clock& wake_at = schedulers_[resident.scheduler].wake_at;
    wake_at = std::min(wake_at, resident.ready_at);
  }
}

}  // namespace diemux::kepler
