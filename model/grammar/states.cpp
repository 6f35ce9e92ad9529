#include "model/grammar/states.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/container_hash/hash.hpp>

#include "model/text/tokenizer.h"

namespace diemux::grammar {
namespace {

constexpr std::size_t kMaxBytes = 32 << 20;
constexpr std::size_t kBytesOfEntry = 96;  // Of a map, with the allocator's share.

std::size_t bytes_of(const Frame& frame) {
  return sizeof(Reading) + frame.bytes.size() +
         sizeof(char32_t) * (frame.text.places.size() + frame.seen.size() +
                             frame.other_keys.size() + frame.key.size());
}

}  // namespace

std::size_t States::Hash::operator()(const Readings& readings) const {
  std::size_t hash = 0;
  for (const auto& [frame, after] : readings) {
    const std::array<std::uint32_t, 9> numbers{
        static_cast<std::uint32_t>(frame.kind) << 16 | frame.spaces << 8 | frame.depth,
        frame.rule,
        frame.count,
        frame.key_rule + (frame.key_size << 16),
        frame.partial.bits << 4 | frame.partial.left,
        frame.text.first_name,
        frame.text.end_name,
        frame.text.length,
        after};
    boost::hash_range(hash, numbers.begin(), numbers.end());
    boost::hash_combine(hash, std::hash<std::string>()(frame.bytes));
    for (const auto* list : {&frame.text.places, &frame.seen, &frame.other_keys, &frame.key}) {
      boost::hash_combine(hash, std::hash<std::u32string>()(*list));
    }
  }
  return hash;
}

StateId States::intern(Readings readings) {
  std::ranges::sort(readings, {}, &Reading::frame);
  std::size_t kept = 0;
  for (std::size_t first = 0, end = 0; first < readings.size(); first = end, ++kept) {
    std::vector<StateId> afters;
    for (; end < readings.size() && readings[end].frame == readings[first].frame; ++end) {
      afters.push_back(readings[end].after);
    }
    readings[first].after = any_of(std::move(afters));
    if (kept != first) readings[kept] = std::move(readings[first]);
  }
  readings.resize(kept);
  if (const auto found = ids_.find(readings); found != ids_.end()) return found->second;

  bytes_ += kBytesOfEntry;
  for (const Reading& reading : readings) bytes_ += bytes_of(reading.frame);
  require_room(0);
  readings.shrink_to_fit();
  const auto entry = ids_.emplace(std::move(readings), readings_.size()).first;
  readings_.push_back(&entry->first);
  successors_.emplace_back();
  return entry->second;
}

StateId States::any_of(std::vector<StateId> states) {
  std::ranges::sort(states);
  states.erase(std::unique(states.begin(), states.end()), states.end());
  if (states.size() == 1) return states[0];
  if (const auto found = unions_.find(states); found != unions_.end()) return found->second;
  Readings all;
  for (const StateId state : states) {
    work::check();
    all.insert(all.end(), (*this)[state].begin(), (*this)[state].end());
    require_room(all.size() * sizeof(Reading));
  }
  bytes_ += kBytesOfEntry + states.size() * sizeof(StateId);
  const StateId joined = intern(std::move(all));
  return unions_[std::move(states)] = joined;
}

void States::require_room(std::size_t more_bytes) const {
  if (bytes_ + more_bytes <= kMaxBytes) return;
  throw text::InputError(
      fmt::format("following the reply's format takes more than {} MiB", kMaxBytes >> 20));
}

void States::set_successor(StateId state, std::uint8_t byte, StateId next) {
  auto& row = successors_[state];
  if (!row) {
    row = std::make_unique<std::array<StateId, 256>>();
    row->fill(kUnknown);
    bytes_ += sizeof *row;
  }
  (*row)[byte] = next;
}

StateId States::copy(const States& from, StateId state,
                     std::unordered_map<StateId, StateId>& copies) {
  if (const auto found = copies.find(state); found != copies.end()) return found->second;
  Readings readings = from[state];
  for (auto& [frame, after] : readings) {
    after = copy(from, after, copies);
    if (frame.kind != Frame::Kind::kOneOf) continue;
    for (char32_t& option : frame.seen) option = copy(from, option, copies);
  }
  return copies[state] = intern(std::move(readings));
}

}  // namespace diemux::grammar
