#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace diemux::chat {

// Passes text on, up to the stop string that is completed first.
class StopFilter {
 public:
  explicit StopFilter(std::vector<std::string> stop_strings);

  // Holds back an end that may turn out to begin a stop string.
  std::string feed(std::string_view text);
  std::string finish();
  bool stopped() const { return stopped_; }

 private:
  std::vector<std::string> stop_strings_;  // Longest first.
  std::string held_;
  bool stopped_ = false;
};

}  // namespace diemux::chat
