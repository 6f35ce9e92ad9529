#include "model/chat/stop_filter.h"

#include <algorithm>
#include <utility>

#include "model/chat/scanning.h"

namespace diemux::chat {

StopFilter::StopFilter(std::vector<std::string> stop_strings)
    : stop_strings_(std::move(stop_strings)) {
  std::erase(stop_strings_, "");
  std::sort(stop_strings_.begin(), stop_strings_.end(),
            [](const std::string& a, const std::string& b) { return a.size() > b.size(); });
}

std::string StopFilter::feed(std::string_view text) {
  if (stopped_) return {};
  for (const char byte : text) {
    held_ += byte;
    for (const std::string& stop : stop_strings_) {
      if (!held_.ends_with(stop)) continue;
      stopped_ = true;
      held_.resize(held_.size() - stop.size());
      return finish();
    }
  }
  std::size_t unsure = 0;
  for (const std::string& stop : stop_strings_) {
    unsure = std::max(unsure, unfinished_size(held_, stop));
  }
  std::string certain = held_.substr(0, held_.size() - unsure);
  held_.erase(0, certain.size());
  return certain;
}

std::string StopFilter::finish() {
  return std::exchange(held_, {});
}

}  // namespace diemux::chat
