#include "daemon/api/mask_thread.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "daemon/api/client_work.h"
#include "model/work/budget.h"

namespace diemux::api {
namespace {

using Clock = std::chrono::steady_clock;
using engine::Token;

static_assert(engine::kMaxGuesses < grammar::kMaxRollBack);

// Most masks take microseconds. The engine waits this long for one, so that its reply keeps its
// place in the next step; but not if the reply's last mask took longer.
constexpr std::chrono::microseconds kQuick{500};
constexpr double kMaxMaskCpuSeconds = 10;

// From the last mask that was asked for to the next.
struct Moves {
  Moves() { tokens.reserve(2 * engine::kMaxGuesses); }

  void undo(std::uint32_t count) {
    const auto unsent = std::min<std::size_t>(count, tokens.size());
    tokens.resize(tokens.size() - unsent);
    undone += count - unsent;
  }

  std::uint32_t undone = 0;
  std::vector<Token> tokens;  // After that.
};

// What the two threads share.
struct Desk {
  std::mutex mutex;
  std::condition_variable_any changed;
  std::stop_source closing;
  std::function<void()> wake;  // Null once the engine has let go.

  Moves moves;
  std::uint64_t asked = 0;  // Masks, so far.
  std::uint64_t answered = 0;
  Clock::time_point asked_at;
  bool was_quick = true;
  bool is_awaited = false;  // The engine has gone on without it.

  // These two are the engine's to read while `answered` equals `asked`.
  std::vector<std::uint32_t> mask;
  std::exception_ptr failure;
};

class Worker {
 public:
  Worker(std::shared_ptr<Desk> desk, std::unique_ptr<grammar::Matcher> matcher)
      : desk_(std::move(desk)), matcher_(std::move(matcher)) {}

  void operator()() {
    yield_to_shared_threads(Urgency::kSoon);
    Desk& desk = *desk_;
    std::unique_lock lock(desk.mutex);
    const std::stop_token stop = desk.closing.get_token();
    while (desk.changed.wait(lock, stop, [&desk] { return desk.answered < desk.asked; }) &&
           !stop.stop_requested()) {
      const std::uint64_t number = desk.asked;
      std::swap(moves_, desk.moves);
      lock.unlock();
      desk.failure = answer(stop);
      lock.lock();
      desk.answered = number;
      if (number != desk.asked) continue;
      desk.was_quick = Clock::now() - desk.asked_at < kQuick;
      desk.changed.notify_all();
      if (std::exchange(desk.is_awaited, false) && desk.wake) desk.wake();
    }
  }

 private:
  std::exception_ptr answer(const std::stop_token& stop) {
    const work::Budget budget(kMaxMaskCpuSeconds, stop);
    const std::uint32_t forgiven = std::min(moves_.undone, refused_);
    refused_ -= forgiven;
    std::exception_ptr failure = attempt([&] { matcher_->roll_back(moves_.undone - forgiven); });
    for (const Token token : moves_.tokens) {
      if (refused_ == 0) refusal_ = attempt([&] { matcher_->accept(token); });
      if (refused_ > 0 || refusal_) ++refused_;
    }
    moves_.undone = 0;
    moves_.tokens.clear();
    if (failure || refused_ > 0) return failure ? failure : refusal_;
    return attempt([&] { matcher_->fill_mask(desk_->mask); });
  }

  template <typename Work>
  static std::exception_ptr attempt(const Work& work) {
    try {
      work();
      return nullptr;
    } catch (const std::exception&) {
      return std::current_exception();
    }
  }

  std::shared_ptr<Desk> desk_;
  std::unique_ptr<grammar::Matcher> matcher_;
  Moves moves_;
  // The last tokens, which the matcher did not take. They may be guesses, and be undone.
  std::uint32_t refused_ = 0;
  std::exception_ptr refusal_;
};

class MaskThread : public engine::Constraint {
 public:
  MaskThread(std::unique_ptr<grammar::Matcher> matcher, std::uint32_t vocabulary)
      : matcher_(std::move(matcher)) {
    desk_->mask.resize((vocabulary + 31) / 32);
  }
  ~MaskThread() override {
    desk_->closing.request_stop();
    const std::lock_guard lock(desk_->mutex);
    desk_->wake = nullptr;
  }

  void on_ready(const std::function<void()>& wake) override {
    const std::lock_guard lock(desk_->mutex);
    desk_->wake = wake;
  }

  bool is_ready() override {
    // Not before, since a request may wait long in the queue.
    if (matcher_) std::thread(Worker(desk_, std::move(matcher_))).detach();
    Desk& desk = *desk_;
    std::unique_lock lock(desk.mutex);
    const auto is_answered = [&desk] { return desk.answered == desk.asked; };
    if (std::exchange(has_moved_, false)) {
      const bool is_worth_waiting = desk.was_quick && is_answered();
      ask();
      if (is_worth_waiting) desk.changed.wait_until(lock, desk.asked_at + kQuick, is_answered);
    }
    desk.is_awaited = !is_answered();
    return !desk.is_awaited;
  }

  std::span<const std::uint32_t> mask() override {
    try {
      if (desk_->failure) std::rethrow_exception(desk_->failure);
    } catch (const work::Overrun&) {
      throw std::runtime_error(fmt::format(
          "the reply's format takes more than {} s of CPU time for a token", kMaxMaskCpuSeconds));
    } catch (const std::bad_alloc&) {
      throw std::runtime_error(kOutOfMemory);
    }
    return desk_->mask;
  }

  void accept(Token token) override {
    moves_.tokens.push_back(token);
    has_moved_ = true;
  }

  void roll_back(std::uint32_t tokens) override {
    moves_.undo(tokens);
    has_moved_ = true;
  }

 private:
  void ask() {
    Desk& desk = *desk_;
    desk.moves.undo(std::exchange(moves_.undone, 0));
    desk.moves.tokens.insert(desk.moves.tokens.end(), moves_.tokens.begin(), moves_.tokens.end());
    moves_.tokens.clear();
    ++desk.asked;
    desk.asked_at = Clock::now();
    desk.changed.notify_all();
  }

  std::shared_ptr<Desk> desk_ = std::make_shared<Desk>();
  std::unique_ptr<grammar::Matcher> matcher_;  // Until the thread starts.
  Moves moves_;
  bool has_moved_ = true;
};

}  // namespace

std::unique_ptr<engine::Constraint> make_mask_thread(std::unique_ptr<grammar::Matcher> matcher,
                                                     std::uint32_t vocabulary) {
  return std::make_unique<MaskThread>(std::move(matcher), vocabulary);
}

}  // namespace diemux::api
