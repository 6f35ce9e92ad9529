#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace diemux::chat {

// Passes text on, up to the stop string that is completed first.
class StopFilter {
 public:
  explicit StopFilter(std::vector<std::string> stop_strings);

  // Whether a stop string holds this control token's spelling, or is the start of it.
  bool looks_for(std::string_view control) const;
  // Holds back an end that may turn out to begin a stop string. Text that is not shown can only
  // be part of one.
  std::string feed(std::string_view text, bool is_shown = true);
  std::string finish() { return release(held_.size()); }
  bool stopped() const { return stopped_; }

 private:
  // A Knuth-Morris-Pratt search, so that a long stop string costs a byte no more than a short one.
  struct Stop {
    explicit Stop(std::string stop);
    void advance(char byte);

    std::string text;
    std::vector<std::size_t> fallbacks;
    std::size_t matched = 0;
  };
  struct Held {
    char byte;
    bool is_shown;
  };

  std::string release(std::size_t count);

  std::vector<Stop> stops_;
  std::deque<Held> held_;
  bool stopped_ = false;
};

}  // namespace diemux::chat
