#pragma once

// All that the owner ever reads from another process, and what it answers. Each record has a fixed
// size, and in_range() is checked before any field is used.

#include <array>
#include <cstdint>

namespace diemux::protocol {

inline constexpr std::uint32_t kMaxDies = 16;
inline constexpr std::uint32_t kNobody = 0xFFFFFFFF;  // In place of a die.
// A die has two places for a worker: one with the die's own number, and one for a guest. In these
// records, a worker's `die` is its place.
inline constexpr std::uint32_t kMaxPlaces = 2 * kMaxDies;
constexpr std::uint32_t place_on(std::uint32_t die, bool is_guest) {
  return is_guest ? die + kMaxDies : die;
}
constexpr std::uint32_t die_at(std::uint32_t place) {
  return place % kMaxDies;
}
constexpr std::uint32_t neighbour_of(std::uint32_t place) {
  return (place + kMaxDies) % kMaxPlaces;
}

inline constexpr std::uint64_t kPageBytes = 4096;
inline constexpr std::uint64_t kMaxRegionBytes = std::uint64_t{2} << 30;
inline constexpr std::uint32_t kMaxPatienceMs = 3'600'000;

using Path = std::array<char, 4096>;
using Sentence = std::array<char, 768>;  // Written by the owner, for a person.

// Server to owner, on the control channel.
struct ControlRequest {
  enum class Kind : std::uint32_t {
    kStartGroup,
    kOpenModel,
    kServing,      // The server is past its start. Like the next, this gets no reply.
    kPulse,        // It has seen the bulletin's latest probe, and is not hung.
    kStartWorker,  // On dies[1], in the place that dies[0] has left vacant in its group.
  };
  Kind kind = Kind::kStartGroup;
  std::uint32_t die_count = 0;
  std::array<std::uint32_t, kMaxDies> dies{};
  std::uint64_t region_bytes = 0;
  Path path{};
};

// The descriptors that come with a started group. Where every die is mapped, each worker's doorbell
// follows: the server rings it itself, since there is no slot to ask for.
enum GroupDescriptor { kGroupChannel, kGroupRegion, kGroupReplies, kFirstDoorbell };

// Comes with the descriptors asked for, unless there is a refusal. Those of a single worker are
// its doorbell, where every die is mapped.
struct ControlReply {
  Sentence refusal{};
  std::uint32_t failed_die = kNobody;  // If the refusal is its fault, or its worker's.
};

// Server to owner, on a group's channel. Shutting the channel down retires the group, and the
// owner closes its end when the last worker has gone.
struct VisitRequest {
  enum class Kind : std::uint32_t {
    kVisit,
    kExpect,  // A visit to this die comes next, so an idle slot may move there now.
    kRetire,  // Ends this worker alone. Its die stays in the group, vacant.
  };
  Kind kind = Kind::kVisit;
  std::uint32_t die = 0;
  std::uint32_t calls = 0;  // How many calls the server has sent this worker so far.
  std::uint32_t urgency = 0;
  std::uint32_t patience_ms = 0;  // How long the worker may keep the slot.
};

enum class Loss : std::uint32_t {
  kCrashed,   // Another worker may do better.
  kUnusable,  // It hung or cannot be reached, so trying again could hang the machine.
};

// Owner to server, on a group's channel.
struct DieNews {
  enum class Kind : std::uint32_t {
    kLost,
    kVacant,  // Answers kRetire. Nothing more will be said of that worker.
  };
  Kind kind = Kind::kLost;
  std::uint32_t die = 0;
  Loss loss = Loss::kCrashed;
  Sentence cause{};
};

// Worker to owner: once when it has started, then at the end of every visit.
struct Release {
  std::uint32_t calls = 0;         // How many it has made so far.
  std::uint32_t opened_files = 0;  // 1 if the driver may have opened descriptors in this visit.
};

bool in_range(const ControlRequest& request);
bool in_range(const ControlReply& reply);
bool in_range(const VisitRequest& request);
bool in_range(const DieNews& news);
bool in_range(const Release& release);

// Counters wrap round, so they are compared by their difference.
inline bool reached(std::uint32_t counter, std::uint32_t goal) {
  return static_cast<std::int32_t>(counter - goal) >= 0;
}

inline std::uint64_t whole_pages(std::uint64_t bytes) {
  return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
}

}  // namespace diemux::protocol
