#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>

namespace diemux::barswap {

// The slot did not move. The message names the die, the cause and the remedy.
class SlotError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The window through which the host talks to a die. One thread uses it.
class Slot {
 public:
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  virtual ~Slot() = default;

  // Dies are numbered from 0, in PCI address order.
  std::uint32_t die_count() const { return die_count_; }

  // True if only the holder may be talked to, so that every other die's worker must be paused.
  virtual bool exclusive() const = 0;

  std::optional<std::uint32_t> holder() const { return holder_; }

  // Takes the slot from its holder, whose worker must have stopped, and gives it to `die`. Costs
  // nothing if `die` holds it. After a SlotError, holder() says who has the slot: nobody if the
  // move failed half-way.
  void acquire(std::uint32_t die);

  // Leaves the slot empty.
  void release();

 protected:
  explicit Slot(std::uint32_t die_count, std::optional<std::uint32_t> holder = std::nullopt)
      : die_count_(die_count), holder_(holder) {}

 private:
  // Moves the window to `to`, or closes it. The old holder has lost it even if this throws.
  virtual void move(std::optional<std::uint32_t> from, std::optional<std::uint32_t> to) = 0;

  std::uint32_t die_count_;
  std::optional<std::uint32_t> holder_;
};

// Every die is mapped already, so there is nothing to move.
class MappedSlot final : public Slot {
 public:
  explicit MappedSlot(std::uint32_t die_count) : Slot(die_count) {}
  bool exclusive() const override { return false; }

 private:
  void move(std::optional<std::uint32_t>, std::optional<std::uint32_t>) override {}
};

}  // namespace diemux::barswap
