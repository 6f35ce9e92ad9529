// The commands `status` and `top`. The second shows rates where the first shows totals.

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "daemon/client/commands.h"
#include "daemon/client/terminal.h"

namespace diemux::client {
namespace {

constexpr int kBarCells = 16;
constexpr std::size_t kWideColumns = 110;
constexpr double kMib = 1 << 20;

// The status that came `seconds` before the present one.
struct Earlier {
  Json status;
  double seconds;

  double rate(const Json& now, const Json& then, const char* counter) const {
    return std::max(now.value(counter, 0.0) - then.value(counter, 0.0), 0.0) / seconds;
  }
  // Of the entry in `list` that has the same `key` as `now`.
  double rate(const char* list, const char* key, const Json& now, const char* counter) const {
    for (const Json& then : status.at(list)) {
      if (then.at(key) == now.at(key)) return rate(now, then, counter);
    }
    return 0;
  }
};

std::string text(const Json& object, const char* key) {
  const Json& value = object.at(key);
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string describe_rig(const Json& status, const Earlier* earlier) {
  const Json& slot = status.at("slot");
  std::string out = fmt::format(
      "diemux {}, pid {}: {}. Rig {}, backend {}, overlap {}.\n", text(status, "version"),
      text(status, "server_pid"), text(status, "health"), text(status, "rig"),
      text(status, "backend"), status.at("overlap") == true ? "on" : "off");
  const double swaps = slot.at("swaps");
  if (swaps == 0) return out;
  const std::string count =
      earlier != nullptr
          ? fmt::format("{:.0f} swaps/s", earlier->rate(slot, earlier->status.at("slot"), "swaps"))
          : text(slot, "swaps") + " swaps";
  return out + fmt::format("Slot: {}, {:.2f} ms on average, {:.2f} ms at most.\n", count,
                           1000 * slot.value("swap_seconds", 0.0) / swaps,
                           1000 * slot.value("longest_swap_seconds", 0.0));
}

std::string describe_drafts(const Json& model, const Earlier* earlier) {
  const auto amount = [&](const char* counter) {
    return earlier != nullptr ? earlier->rate("models", "name", model, counter)
                              : model.value(counter, 0.0);
  };
  const double drafted = amount("drafted_tokens");
  if (drafted == 0) return "";
  // A draft can be sent in one interval, and accepted in the next.
  const double share = std::min(amount("accepted_draft_tokens") / drafted, 1.0);
  const std::string count = earlier != nullptr ? fmt::format("{:.1f} drafts/s", drafted)
                                               : fmt::format("{:.0f} drafts", drafted);
  return fmt::format("; {}, {:.0f}% accepted", count, 100 * share);
}

std::string describe_estimate_in(const Json& report) {
  const Json& left = report.at("seconds_left");
  return describe_estimate(report.at("share_done"),
                           left.is_null() ? std::nullopt : std::optional(left.get<double>()));
}

// One line for each kind of request that has no token yet.
std::string describe_waits(const Json& model) {
  std::string out;
  if (model.contains("reading"))
    out += "  reading a prompt: " + describe_estimate_in(model["reading"]) + "\n";
  if (const int waiting = model.value("waiting_for_dies", 0); waiting > 0) {
    out += fmt::format("  {} waiting for its turn on the dies\n", waiting);
  }
  return out;
}

std::string describe_model(const Json& model, const Earlier* earlier) {
  const std::string head = fmt::format("{}: {}", text(model, "name"), text(model, "state"));
  if (model.contains("error")) return fmt::format("{}: {}\n", head, text(model, "error"));
  if (model.contains("progress")) {
    const Json& progress = model["progress"];
    return fmt::format(
        "{} ({}, {:.0f} of {:.0f} MiB){}\n", head, text(progress, "activity"),
        progress.value("done_bytes", 0.0) / kMib, progress.value("total_bytes", 0.0) / kMib,
        progress.value("share_done", 0.0) > 0 ? ": " + describe_estimate_in(progress) : "");
  }
  const std::string work =
      earlier != nullptr
          ? fmt::format("{:.0f} prompt tokens/s, {:.1f} generated tokens/s",
                        earlier->rate("models", "name", model, "prefill_rows"),
                        earlier->rate("models", "name", model, "generated_tokens"))
          : fmt::format("{} prompt tokens ({} cached), {} generated", text(model, "prompt_tokens"),
                        text(model, "cached_tokens"), text(model, "generated_tokens"));
  const int ranks = model.value("ranks", 1);
  const std::string split = ranks > 1 ? fmt::format(" on stages of {} ranks", ranks) : "";
  return fmt::format("{}, context {}; {} running, {} waiting, {} of {} KV pages held\n  {}\n",
                     head + split, text(model, "context"), text(model, "running"),
                     text(model, "waiting"), text(model, "kv_pages_held"), text(model, "kv_pages"),
                     work + describe_drafts(model, earlier));
}

std::string busy_bar(double share) {
  const long cells = std::lround(share * kBarCells);
  return fmt::format("{:.<{}} {:3.0f}%", std::string(cells, '#'), kBarCells, 100 * share);
}

std::string describe_dies(const Json& status, const Earlier* earlier) {
  const bool is_narrow =
      earlier != nullptr && terminal_width().value_or(kWideColumns) < kWideColumns;
  const auto row = [is_narrow](const auto& die, const auto& slot, const auto& address,
                               const auto& pid, const auto&... cells) {
    return fmt::format("{:>3} {:4} ", die, slot) +
           (is_narrow ? "" : fmt::format("{:12} {:>7} ", address, pid)) +
           fmt::format("{:10} {:6} {:>6} {:>4} {:>7} {:>{}} {}\n", cells...);
  };
  const int busy_width = earlier != nullptr ? kBarCells + 5 : 9;
  std::string out = row("DIE", "SLOT", "ADDRESS", "PID", "STATE", "LAYERS", "MIB", "TEMP", "SWAPS",
                        "BUSY", busy_width, "MODEL");
  for (const Json& die : status.at("dies")) {
    const Json& layers = die.at("layers");
    const std::string busy =
        earlier != nullptr
            ? busy_bar(std::min(earlier->rate("dies", "index", die, "busy_seconds"), 1.0))
            : fmt::format("{:.1f} s", die.value("busy_seconds", 0.0));
    out += row(text(die, "index"), die.at("index") == status.at("slot").at("holder") ? "<==" : "",
               text(die, "address"), text(die, "pid"),
               die.at("slowed") == true ? "slowed" : text(die, "state"),
               layers.empty() ? "-" : layers.front().dump() + "-" + layers.back().dump(),
               std::lround(die.value("allocated_bytes", 0.0) / kMib),
               die.at("temperature_c").is_null() ? "-" : text(die, "temperature_c") + "C",
               text(die, "swaps"), busy, busy_width, text(die, "model"));
  }
  for (const Json& die : status.at("dies")) {
    if (die.at("xid").is_null()) continue;
    out += fmt::format("Die {} ({}) has reported Xid {}\n", text(die, "index"),
                       text(die, "address"), text(die, "xid"));
  }
  for (const Json& die : status.at("unusable_dies")) {
    out +=
        fmt::format("Die {} ({}) is {}\n", text(die, "index"), text(die, "address"),
                    die.contains("error") ? "set aside after: " + text(die, "error") : "disabled");
  }
  std::string spares;
  for (const Json& die : status.at("spare_dies")) spares += " " + text(die, "index");
  return spares.empty() ? out : out + "Spare dies:" + spares + "\n";
}

std::string describe(const Json& status, const Earlier* earlier) {
  std::string out = describe_rig(status, earlier) + "\n";
  for (const Json& model : status.at("models"))
    out += describe_model(model, earlier) + describe_waits(model);
  if (status.at("models").empty()) out += "No model is loaded.\n";
  for (const Json& model : status.value("cold_models", Json::array())) {
    out += text(model, "name") + ": loads on request\n" + describe_waits(model);
  }
  return printable(out + "\n" + describe_dies(status, earlier));
}

// Cuts each line to the terminal's width.
std::string fitted(std::string_view frame) {
  const std::size_t width = terminal_width().value_or(SIZE_MAX);
  std::string out;
  std::size_t column = 0;
  for (const char byte : frame) {
    if ((byte & 0xC0) != 0x80) column = byte == '\n' ? 0 : column + 1;
    if (column <= width) out += byte;
  }
  return out;
}

}  // namespace

void print_status(const Client& client, bool as_json) {
  const Json status = client.get("/status");
  std::cout << (as_json ? status.dump(2) + "\n" : describe(status, nullptr));
}

void show_top(const Client& client, double interval_s, std::optional<std::uint32_t> frames) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kFirstInterval{200};
  const std::chrono::milliseconds interval(std::lround(1000 * interval_s));
  catch_interrupts();
  const KeyWatch keys;
  Json status = client.get("/status");
  Clock::time_point taken = Clock::now();
  for (std::uint32_t frame = 0; frame != frames; ++frame) {
    if (!keys.sleep_for(frame == 0 && !frames ? kFirstInterval : interval)) return;
    Earlier earlier{.status = std::exchange(status, client.get("/status"))};
    const Clock::time_point now = Clock::now();
    earlier.seconds = std::chrono::duration<double>(now - std::exchange(taken, now)).count();
    const char* clear = isatty(STDOUT_FILENO) != 0 ? "\x1B[H\x1B[J" : frame > 0 ? "\n" : "";
    std::cout << clear + fitted(describe(status, &earlier)) << std::flush;
  }
}

}  // namespace diemux::client
