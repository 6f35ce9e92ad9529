#include "daemon/bench/settings.h"

#include <fmt/core.h>

#include <charconv>
#include <string_view>

#include "daemon/launch/options.h"

namespace diemux::bench {
namespace {

using launch::OptionError;

bool parse_switch(std::string_view name, std::string_view value) {
  if (value != "on" && value != "off")
    throw OptionError(fmt::format("--ab: {} is on or off", name));
  return value == "on";
}

Settings with(Settings settings, std::string_view name, std::string_view value) {
  settings.label = fmt::format("{}={}", name, value);
  if (name == "overlap") {
    settings.overlap = parse_switch(name, value);
  } else if (name == "standby") {
    settings.standby = parse_switch(name, value);
  } else if (name == "pipeline") {
    settings.pipeline = parse_switch(name, value);
  } else if (name == "early-swap") {
    settings.early_swap = parse_switch(name, value);
  } else if (name == "graphs") {
    settings.graphs = parse_switch(name, value);
  } else if (name == "kv") {
    if (value != "f16" && value != "f32" && value != "q8_0") {
      throw OptionError("--ab: kv is f16, f32 or q8_0");
    }
    settings.kv = value;
  } else if (name == "chunk") {
    const auto [end, error] = std::from_chars(value.begin(), value.end(), settings.chunk);
    if (error != std::errc() || end != value.end() || settings.chunk == 0) {
      throw OptionError("--ab: chunk is a number of tokens, from 1");
    }
  } else {
    throw OptionError(fmt::format(
        "--ab: '{}' is not one of overlap, standby, pipeline, early-swap, graphs, kv and chunk",
        name));
  }
  return settings;
}

}  // namespace

std::vector<Settings> variants_of(const Settings& base, const std::string& ab) {
  if (ab.empty()) return {base};
  const std::string_view text = ab;
  const std::size_t equals = text.find('=');
  const std::size_t comma = text.find(',', equals);
  if (comma == std::string_view::npos) throw OptionError("--ab: write SETTING=a,b");
  const std::string_view name = text.substr(0, equals);
  return {with(base, name, text.substr(equals + 1, comma - equals - 1)),
          with(base, name, text.substr(comma + 1))};
}

}  // namespace diemux::bench
