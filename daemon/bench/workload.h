#pragma once

// The steps that `bench` times. Tokens come from a fixed pseudo-random text, so every run does the
// same work; each decode step still waits for the token drawn in the one before.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "daemon/bench/settings.h"
#include "daemon/pipeline/die_pipeline.h"

namespace diemux::bench {

struct Point {
  kernels::RowKind kind = kernels::RowKind::kDecode;
  std::uint32_t depth = 0;  // Tokens already in each sequence.
  std::uint32_t users = 1;
  std::uint32_t tokens = 0;  // For each user.

  bool operator==(const Point&) const = default;
};

// Users decode in as many batches as keep all the dies busy.
std::uint32_t batch_count(std::uint32_t users, std::uint32_t dies);

class Workload {
 public:
  // Hears of each step as it is submitted.
  using OnStep = std::function<void(std::span<const kernels::SpanInput>)>;

  // The pipeline needs logits, `users` sequences of its whole context, and one more state.
  Workload(pipeline::DiePipeline& pipeline, std::uint32_t users);

  void apply(const Settings& settings);
  std::uint32_t chunk() const { return settings_.chunk; }
  // Gives every user a prompt of `depth` tokens. Depths only rise.
  void fill_to(std::uint32_t depth);
  // Takes every user back to the end of that prompt.
  void rewind();

  // At the filled depth; allocates nothing. If `hashed`, returns a hash of the first user's logits:
  // those of a prompt's last token, or of every decoded one.
  std::uint64_t run(const Point& point, bool hashed = false, const OnStep& on_step = {});

 private:
  void prefill(std::uint32_t from, std::uint32_t to, std::uint32_t state, bool hashed);
  void decode(const Point& point, bool hashed);
  kernels::SpanInput span_of(std::uint32_t user, std::uint32_t position, std::uint32_t rows) const;
  void submit(kernels::RowKind kind, std::span<const kernels::SpanInput> spans,
              std::span<const kernels::StateCommand> commands = {});
  void run_commands(std::span<const kernels::StateCommand> commands);
  void finish_oldest();
  void finish_all();

  pipeline::DiePipeline& pipeline_;
  std::uint32_t users_;
  std::uint32_t pages_each_;
  std::vector<std::uint16_t> pages_;
  std::vector<std::uint32_t> text_;
  Settings settings_;
  std::uint32_t filled_ = 0;
  const OnStep* on_step_ = nullptr;
  std::vector<bool> hashed_steps_;  // By step number, round the pipeline's depth.
  std::uint64_t hash_ = 0;
};

}  // namespace diemux::bench
