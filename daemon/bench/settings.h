#pragma once

// What --ab can vary.

#include <cstdint>
#include <string>
#include <vector>

namespace diemux::bench {

struct Settings {
  std::string label;  // As "overlap=off"; empty without --ab.
  std::uint32_t chunk = 512;
  bool overlap = true;
  bool standby = false;
  bool pipeline = true;  // Off keeps one step in flight.
  bool early_swap = true;
  // Changing these takes a new load.
  bool graphs = true;
  std::string kv;
};

// `base` with each value of SETTING=a,b; or `base` alone if `ab` is empty. Throws OptionError.
std::vector<Settings> variants_of(const Settings& base, const std::string& ab);

inline bool share_a_load(const Settings& a, const Settings& b) {
  return a.graphs == b.graphs && a.kv == b.kv;
}

}  // namespace diemux::bench
