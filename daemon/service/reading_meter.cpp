#include "daemon/service/reading_meter.h"

#include <algorithm>
#include <utility>

namespace diemux::service {
namespace {

// Only the first token says that it is over.
constexpr double kMostShare = 0.99;

}  // namespace

void ReadingMeter::begin(engine::RequestId id, std::uint32_t rows, protocol::Time now) {
  readings_[id] = {.rows = static_cast<double>(rows), .start = now};
}

void ReadingMeter::count(std::uint64_t rows, protocol::Time now) {
  const auto news = static_cast<double>(rows - std::exchange(rows_, rows));
  const auto readers = static_cast<double>(std::ranges::count_if(
      readings_, [](const auto& entry) { return entry.second.sent < entry.second.rows; }));
  for (auto& [id, reading] : readings_) {
    if (news == 0 || reading.sent >= reading.rows) continue;
    reading.sent = std::min(reading.sent + news / readers, reading.rows);
    if (!reading.under_way) {
      reading.under_way = reading.sent;
      continue;
    }
    const double done = reading.sent - *reading.under_way;
    reading.total_s = protocol::seconds(now - reading.start) * reading.rows / done;
  }
}

std::optional<Estimate> ReadingMeter::of(engine::RequestId id, protocol::Time now) const {
  const auto found = readings_.find(id);
  if (found == readings_.end()) return std::nullopt;
  const Reading& reading = found->second;
  if (!(reading.total_s > 0.0)) return Estimate();
  const double spent_s = protocol::seconds(now - reading.start);
  const double share =
      std::min({spent_s / *reading.total_s, reading.sent / reading.rows, kMostShare});
  return Estimate{share, (1 - share) * *reading.total_s};
}

std::optional<Estimate> ReadingMeter::of_oldest(protocol::Time now) const {
  return readings_.empty() ? std::nullopt : of(readings_.begin()->first, now);
}

}  // namespace diemux::service
