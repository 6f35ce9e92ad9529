#include "barswap/slot/swap_slot.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "barswap/barswap.h"

namespace diemux::barswap {
namespace {

std::string explain_open_failure(int error) {
  switch (error) {
    case ENOENT:
    case ENXIO:
    case ENODEV:
      return "the bar_swap module is not loaded; run `diemux rig up`";
    case EACCES:
    case EPERM:
      return "only root may move the slot; use sudo";
    case EBUSY:
      return "another process holds the slot; stop it first (`fuser -v /dev/bar_swap` names it)";
    default:
      return std::strerror(error);
  }
}

std::string explain_move_failure(int error) {
  switch (error) {
    case ENODEV:
      return "its card was left out of the layout; see `diemux rig status`";
    case ETXTBSY:
      return "a die cannot be reset while a driver is bound to it";
    case EOPNOTSUPP:
      return "a reset would undo the shrink layout; use `diemux rig down`, then `diemux rig up`";
    case EIO:
      return "the die or a bridge above it does not answer as it should; run `diemux doctor`";
    default:
      return explain_open_failure(error);
  }
}

std::optional<std::uint32_t> active_die(const bs_context* context) {
  const int die = bs_active_die(context);
  return die < 0 ? std::nullopt : std::optional<std::uint32_t>(die);
}

}  // namespace

std::unique_ptr<SwapSlot> SwapSlot::open() {
  Context context(bs_init(), bs_free);
  // The slot may have moved between the open and the claim.
  if (!context || bs_claim(context.get()) != 0 || bs_refresh(context.get()) != 0) {
    throw SlotError("cannot use /dev/bar_swap: " + explain_open_failure(errno));
  }
  return std::unique_ptr<SwapSlot>(new SwapSlot(std::move(context)));
}

SwapSlot::SwapSlot(Context context)
    : Slot(bs_num_dies(context.get()), active_die(context.get())), context_(std::move(context)) {}

bool SwapSlot::older_module() const {
  return bs_is_older_module(context_.get()) != 0;
}

void SwapSlot::acquire_and_reset(std::uint32_t die) {
  if (die < die_count()) {
    release();
    next_flags_ = BS_MOVE_RESET;
  }
  acquire(die);
}

void SwapSlot::move(std::optional<std::uint32_t> /*from*/, std::optional<std::uint32_t> to) {
  const int die = to ? static_cast<int>(*to) : -1;
  if (bs_move(context_.get(), die, std::exchange(next_flags_, 0)) == 0) return;
  const std::string cause = explain_move_failure(errno);
  if (!to) throw SlotError("emptying the slot failed: " + cause);
  // The module keeps the old holder when it refuses; our caller believes that nobody holds it.
  bs_move(context_.get(), -1, 0);
  throw SlotError(fmt::format("the swap to die {} failed: {}", die, cause));
}

}  // namespace diemux::barswap
