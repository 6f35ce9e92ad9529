#include "model/chat/stop_filter.h"

#include <algorithm>
#include <utility>

namespace diemux::chat {

StopFilter::Stop::Stop(std::string stop) : text(std::move(stop)), fallbacks(text.size() + 1) {
  for (std::size_t size = 2; size <= text.size(); ++size) {
    advance(text[size - 1]);
    fallbacks[size] = matched;
  }
  matched = 0;
}

void StopFilter::Stop::advance(char byte) {
  while (matched > 0 && text[matched] != byte) matched = fallbacks[matched];
  if (text[matched] == byte) ++matched;
}

StopFilter::StopFilter(std::vector<std::string> stop_strings) {
  for (std::string& stop : stop_strings) {
    if (!stop.empty()) stops_.emplace_back(std::move(stop));
  }
}

bool StopFilter::looks_for(std::string_view control) const {
  return std::ranges::any_of(stops_, [control](const Stop& stop) {
    return stop.text.find(control) != std::string::npos ||
           (stop.text.size() > 1 && control.starts_with(stop.text));
  });
}

std::string StopFilter::feed(std::string_view text, bool is_shown) {
  if (stopped_) return {};
  for (const char byte : text) {
    held_.push_back({byte, is_shown});
    std::size_t longest = 0;
    for (Stop& stop : stops_) {
      stop.advance(byte);
      if (stop.matched == stop.text.size()) longest = std::max(longest, stop.matched);
    }
    if (longest == 0) continue;
    stopped_ = true;
    held_.resize(held_.size() - longest);
    return finish();
  }
  std::size_t unsure = 0;
  for (const Stop& stop : stops_) unsure = std::max(unsure, stop.matched);
  return release(held_.size() - unsure);
}

std::string StopFilter::release(std::size_t count) {
  std::string text;
  for (; count > 0; --count, held_.pop_front()) {
    if (held_.front().is_shown) text += held_.front().byte;
  }
  return text;
}

}  // namespace diemux::chat
