#include "daemon/protocol/records.h"

#include <bitset>

#include "daemon/protocol/slot_policy.h"

namespace diemux::protocol {
namespace {

bool names_distinct_dies(const ControlRequest& request) {
  if (request.die_count == 0 || request.die_count > kMaxDies) return false;
  std::bitset<kMaxDies> seen;
  for (std::uint32_t i = 0; i < request.die_count; ++i) {
    const std::uint32_t place = request.dies[i];
    if (place >= kMaxPlaces || seen[die_at(place)]) return false;
    seen[die_at(place)] = true;
  }
  return true;
}

}  // namespace

bool in_range(const ControlRequest& request) {
  if (request.kind == ControlRequest::Kind::kServing) return true;
  if (request.kind == ControlRequest::Kind::kPulse) return true;
  if (request.kind == ControlRequest::Kind::kStartWorker) {
    return request.dies[0] < kMaxPlaces && request.dies[1] < kMaxPlaces;
  }
  if (request.kind == ControlRequest::Kind::kOpenModel) {
    return request.path.front() != '\0' && request.path.back() == '\0';
  }
  return request.kind == ControlRequest::Kind::kStartGroup && names_distinct_dies(request) &&
         request.region_bytes > 0 && request.region_bytes <= kMaxRegionBytes &&
         request.region_bytes % kPageBytes == 0;
}

bool in_range(const ControlReply& reply) {
  return reply.refusal.back() == '\0' &&
         (reply.failed_die < kMaxDies || reply.failed_die == kNobody);
}

bool in_range(const VisitRequest& request) {
  return request.kind <= VisitRequest::Kind::kRetire && request.die < kMaxPlaces &&
         request.urgency <= kMaxUrgency && request.patience_ms <= kMaxPatienceMs;
}

bool in_range(const DieNews& news) {
  return news.kind <= DieNews::Kind::kVacant && news.die < kMaxPlaces &&
         news.loss <= Loss::kUnusable && news.cause.back() == '\0';
}

bool in_range(const Release& release) {
  return release.opened_files <= 1;
}

}  // namespace diemux::protocol
