// Writes every note that a rig keeps, or prints what the notes say. Most are otherwise written only
// on a real board.
// Usage: rig_notes write|read FOLDER

#include <fmt/format.h>

#include <cstdlib>
#include <string_view>

#include "barswap/state/rig_state.h"
#include "barswap/topology/board.h"

namespace diemux::barswap {
namespace {

std::string fingerprint() {
  return rig_fingerprint(
      {.dies = {{.address = "0000:03:00.0", .swappable = true}}, .layout = ModuleLayout::kSwap});
}

[[noreturn]] void write_notes(const RigState& state) {
  state.save_layout_choice({.layout = "swap",
                            .cards = {0, 3},
                            .slot = "0xc00000000",
                            .low_range = "0xe0000000-0xefffffff",
                            .device_id = "10de:102d"});
  state.save_overlap_verdict(fingerprint(), true);
  state.save_standby_verdict(fingerprint(), true);
  state.save_exchange_verdict(ExchangeWay::kHost, fingerprint(), {true, 390'000'000, 9000});
  state.save_exchange_verdict(ExchangeWay::kPeer, fingerprint(), {true, 8'100'000'000, 4000});
  state.save_figures(fingerprint(), {150'000'000'000, 3'400'000'000'000, 6000, 1'300'000});
  state.save_disabled_dies({"0000:04:00.0", "0000:07:00.0"});
  state.remember_dies(
      Board({{.address = "0000:00:1c.0", .device_class = 0x0604},
             {.address = "0000:03:00.0", .id = kK80, .device_class = 0x0302, .parent = 0}},
            kK80));
  const RiskyStep never_ended(state, "binding nvidia to die 0 (0000:03:00.0)");
  std::_Exit(0);
}

void read_notes(const RigState& state) {
  const LayoutChoice choice = state.layout_choice().value_or(LayoutChoice());
  fmt::print("layout {}\ncards {}\nslot {}\nlow range {}\ndevice {}\n", choice.layout,
             fmt::join(choice.cards, " "), choice.slot, choice.low_range, choice.device_id);
  fmt::print("overlap passed {}\n", state.overlap_verdict(fingerprint()) == true);
  if (state.standby_verdict(fingerprint()) == true) fmt::print("standby passed\n");
  for (const auto& [way, name] :
       {std::pair{ExchangeWay::kHost, "host"}, {ExchangeWay::kPeer, "peer"}}) {
    if (const auto found = state.exchange_verdict(way, fingerprint())) {
      fmt::print("{} exchange {} {} {}\n", name, found->passed, found->bytes_per_s,
                 found->latency_ns);
    }
  }
  if (const auto found = state.figures(fingerprint())) {
    fmt::print("figures {} {} {} {}\n", found->read_bytes_per_s, found->flops_per_s,
               found->kernel_gap_ns, found->swap_ns);
  }
  fmt::print("disabled {}\n", fmt::join(state.disabled_dies(), " "));
  fmt::print("known behind {}\n", fmt::join(state.vanished_dies(Board({}, kK80)), " "));
  fmt::print("unfinished {}\n", state.unfinished_step().value_or(UnfinishedStep()).description);
}

}  // namespace
}  // namespace diemux::barswap

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const diemux::barswap::RigState state(argv[2]);
  if (std::string_view(argv[1]) == "write") diemux::barswap::write_notes(state);
  diemux::barswap::read_notes(state);
}
