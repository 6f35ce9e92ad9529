#include "tests/kernels/rank_play/rank_play.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "kernels/selftest/builder.h"

namespace diemux::kernels::selftest {
namespace {

// What the processes share.
struct Table {
  alignas(4096) std::array<std::byte, kSharedBytes> memory;
  std::array<InboxHandle, kMaxRanks> inboxes;
  std::atomic<std::uint32_t> arrivals;
  std::atomic<bool> has_failed;
};

struct Unmap {
  void operator()(Table* table) const { munmap(table, sizeof *table); }
};

void play_rank(const Case& played, const RankPlay& how, Player& player, Table& table,
               std::uint32_t rank) {
  const Lease lease = Lease::permanent();
  std::uint32_t awaited = 0;
  const auto meet = [&] {
    awaited += how.division.ranks;
    for (++table.arrivals; table.arrivals < awaited;) {
      if (table.has_failed) throw DieError("another rank has failed");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  };
  const std::unique_ptr<Die> die = how.open_die();
  die->share(lease, table.memory);
  for (std::uint32_t stage = 0; stage < played.stages.size(); ++stage) {
    player.load(lease, *die, stage, rank);
    if (how.division.has_peers) {
      table.inboxes.at(rank) = die->open_inbox(lease);
      meet();
      die->link_peer(lease, table.inboxes.at(rank ^ 1));
    }
    meet();
    player.run_steps(lease, *die, stage, rank, how.launching);
    meet();
  }
}

void add_feed_forward(Builder& b, std::uint32_t width, std::uint32_t hidden, QuantType type) {
  const Projection gate = b.into(hidden, QuantType::kQ8_0);
  b.project_normed(
      {gate, {b.matrix(QuantType::kQ8_0, width, hidden), gate.output, Combine::kGate}});
  b.project(gate.output, {b.matrix(type, hidden, width), kResidual, Combine::kAdd});
}

// As in a real model. The builder lets them replace it.
void let_mixers_add_to_the_residual(Program& program) {
  for (std::size_t i = 1; i < program.operations.size(); ++i) {
    const Operation& before = program.operations[i - 1];
    if (std::holds_alternative<Attention>(before) || std::holds_alternative<DeltaNet>(before)) {
      std::get<Project>(program.operations[i]).projections[0].combine = Combine::kAdd;
    }
  }
}

}  // namespace

Outputs play_on_ranks(const Case& played, const RankPlay& how) {
  const std::unique_ptr<Table, Unmap> table(static_cast<Table*>(
      mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)));
  Player player(played, played.script, table->memory, how.division);
  const auto try_rank = [&](std::uint32_t rank) {
    try {
      play_rank(played, how, player, *table, rank);
    } catch (const std::exception& error) {
      fmt::print(stderr, "rank {}: {}\n", rank, error.what());
      table->has_failed = true;
    }
  };
  std::vector<pid_t> children;
  for (std::uint32_t rank = 0; rank < how.division.ranks; ++rank) {
    if (rank == how.rank_here) continue;
    children.push_back(fork());
    if (children.back() != 0) continue;
    try_rank(rank);
    _exit(0);
  }
  if (how.rank_here) try_rank(*how.rank_here);
  for (const pid_t child : children) {
    int status = 0;
    if (waitpid(child, &status, 0) != child || status != 0) table->has_failed = true;
  }
  if (table->has_failed) throw DieError("a rank has failed");
  return player.outputs();
}

Case mixed_case() {
  constexpr std::uint32_t kWidth = 160;
  constexpr std::uint32_t kPrompt = 40;
  constexpr std::array kExpertTypes{QuantType::kQ4_0, QuantType::kQ4_0, QuantType::kQ8_0};
  Builder first(kWidth);
  first.embed(QuantType::kQ8_0);
  first.attention(KvType::kF32, {6, 3, 32, 16, kPrompt, true});
  add_feed_forward(first, kWidth, 9 * 256 + 32, QuantType::kQ4_0);
  first.delta_net({32});
  add_feed_forward(first, kWidth, 96, QuantType::kQ5_0);

  Builder b(kWidth);
  b.capacity() = first.capacity();
  b.mixture(9, 3, 96, kExpertTypes, 64);
  add_feed_forward(b, kWidth, 8 * 256, QuantType::kQ6_K);
  b.predict();
  const BufferId trunk = b.begin_drafter(kWidth);
  const Join join{b.buffer(kWidth), trunk,          b.buffer(2 * kWidth), b.norm(kWidth),
                  b.norm(kWidth),   b.norm(kWidth), b.norm(kWidth),       kEpsilon};
  b.add(Embed{b.matrix(QuantType::kF32, kWidth, kVocabulary), join.embedding});
  b.add(join);
  b.expose(join.output);
  b.attention(KvType::kF32, {2, 1, 32, 32, kPrompt, false});
  b.mixture(5, 2, 32, {QuantType::kQ4_0, QuantType::kQ8_0, QuantType::kQ8_0});

  std::vector stages{first.stage(), b.predict()};
  for (std::uint32_t index = 0; index < 2; ++index) {
    stages[index].program.stage = index;
    stages[index].program.stage_count = 2;
    let_mixers_add_to_the_residual(stages[index].program);
  }
  return with_runs(with_scripts("mixed", stages, kPrompt));
}

Case sliced_outputs_case() {
  constexpr std::uint32_t kPrompt = 10;
  Builder b(32);
  b.embed();
  b.attention(KvType::kF16, {8, 2, 256, 16, kPrompt, false});
  b.delta_net({.head_size = 32, .bundled_keys = 2, .key_heads = 16, .value_heads = 64});
  std::vector stages{b.predict()};
  let_mixers_add_to_the_residual(stages[0].program);
  return with_scripts("sliced_outputs", stages, kPrompt);
}

Case sparse_logits_case() {
  Case made = *std::ranges::find(all_cases(), "sampling", &Case::name);
  made.keeps_logits = false;
  made.draws[0] = {{.seed = 1, .temperature = 0.01F}};
  made.draws[1] = {{.seed = 2, .temperature = 5, .top_k = kFloorGroups}};
  return made;
}

}  // namespace diemux::kernels::selftest
