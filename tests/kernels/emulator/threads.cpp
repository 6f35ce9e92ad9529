#include "tests/kernels/emulator/threads.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <limits>
#include <memory>
#include <vector>

namespace diemux::emulator {

Place place;

namespace {

using boost::context::fiber;

constexpr std::uint32_t kLanes = 32;
constexpr std::size_t kMaxThreads = 1024;
// Not a multiple of the page size, so that the stacks' tops do not share cache sets.
constexpr std::size_t kStackBytes = (32 << 10) + 320;

enum class Stop { kAtWarp, kAtBlock, kFinished };

// Fibers last for the life of the process, and run one GPU thread after another.
struct Machine {
  const Kernel* kernel = nullptr;
  const void* argument = nullptr;
  std::array<fiber, kMaxThreads> fibers;
  std::array<Stop, kMaxThreads> stops{};
  fiber scheduler;
  // Two sets, since the first lane makes its next offer before the last has read this one.
  std::array<std::array<std::uint32_t, kLanes>, 2> offers{};
  std::size_t round = 0;
};
Machine& machine = *new Machine;

void stop(Stop reason) {
  machine.stops[place.thread] = reason;
  machine.scheduler = std::move(machine.scheduler).resume();
}

void resume(std::uint32_t thread) {
  place.thread = thread;
  fiber& own = machine.fibers[thread];
  if (!own) {
    own = fiber(std::allocator_arg, boost::context::fixedsize_stack(kStackBytes),
                [](fiber&& scheduler) -> fiber {
                  machine.scheduler = std::move(scheduler);
                  for (;;) {
                    machine.kernel->run(machine.argument);
                    stop(Stop::kFinished);
                  }
                });
  }
  own = std::move(own).resume();
}

bool run_warp(std::uint32_t first) {
  const auto stops = machine.stops.begin() + first;
  for (;; ++machine.round) {
    for (std::uint32_t lane = 0; lane < kLanes; ++lane) {
      if (stops[lane] != Stop::kFinished) resume(first + lane);
    }
    if (std::count(stops, stops + kLanes, stops[0]) != kLanes) return false;
    if (stops[0] != Stop::kAtWarp) return true;
  }
}

bool run_block() {
  const std::uint32_t threads = place.shape.threads;
  const auto stops = machine.stops.begin();
  std::fill_n(stops, threads, Stop::kAtBlock);
  while (std::count(stops, stops + threads, Stop::kAtBlock) > 0) {
    for (std::uint32_t first = 0; first < threads; first += kLanes) {
      if (!run_warp(first)) return false;
    }
  }
  return true;
}

}  // namespace

bool run_grid(const Kernel& kernel, const Shape& shape, const void* argument) {
  machine.kernel = &kernel;
  machine.argument = argument;
  // Room to see a kernel write beyond what it asked for.
  const std::size_t floats = shape.shared_bytes / 4;
  std::vector<float> shared(floats + 1024, 1);
  place = {shape, {}, 0, shared.data()};
  for (place.block[2] = 0; place.block[2] < shape.blocks[2]; ++place.block[2]) {
    for (place.block[1] = 0; place.block[1] < shape.blocks[1]; ++place.block[1]) {
      for (place.block[0] = 0; place.block[0] < shape.blocks[0]; ++place.block[0]) {
        std::fill_n(shared.begin(), floats, std::numeric_limits<float>::quiet_NaN());
        if (!run_block()) return false;
      }
    }
  }
  return std::count(shared.end() - 1024, shared.end(), 1.0F) == 1024;
}

void sync_block() {
  stop(Stop::kAtBlock);
}

const std::uint32_t* exchange(std::uint32_t offer) {
  auto& offers = machine.offers[machine.round % 2];
  offers[place.thread % kLanes] = offer;
  stop(Stop::kAtWarp);
  return offers.data();
}

}  // namespace diemux::emulator
