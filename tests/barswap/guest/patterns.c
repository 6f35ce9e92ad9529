/* A rig program, using only the calls that rigs already had. On its first visit to a die it writes
 * that die's own pattern at both ends and the middle of BAR1; on later visits it checks it.
 *
 * Usage: patterns VISITS DIE...        visits the dies in turn
 *        patterns together DIE...      checks every die through pointers that are all kept */
#include <barswap/barswap.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kWords = 64, kPlaces = 3, kMaxDies = 16 };

static int fail(int die, const char* what) {
  printf("die %d: %s\n", die, what);
  return 1;
}

/* The process id keeps an earlier run's pattern from passing for this one's. */
static int visit(const bs_gpu* gpu, int first_visit) {
  const uint64_t run = (uint64_t)getpid();
  for (uint64_t place = 0; place < kPlaces; ++place) {
    const size_t last = gpu->vram_mapped_size / sizeof(uint64_t) - kWords;
    volatile uint64_t* words = (uint64_t*)gpu->vram + last * place / (kPlaces - 1);
    for (uint64_t i = 0; i < kWords; ++i) {
      const uint64_t expected = run << 32 | (uint64_t)gpu->die_id << 16 | place << 8 | i;
      if (first_visit) words[i] = expected;
      if (words[i] != expected) return fail(gpu->die_id, "the pattern is lost");
    }
  }
  return 0;
}

int main(int argc, char** argv) {
  bs_context* ctx = bs_init();
  if (argc < 3 || !ctx) return fail(-1, "no device, or no arguments");
  const int dies = argc - 2;
  const int together = strcmp(argv[1], "together") == 0;
  const int visits = together ? dies : (int)strtol(argv[1], NULL, 10);
  bs_gpu* seen[kMaxDies] = {0};
  int checked = 0;

  for (int n = 0; n < visits; ++n) {
    const int die = (int)strtol(argv[2 + n % dies], NULL, 10);
    bs_gpu* gpu = bs_acquire(ctx, die);
    if (!gpu) {
      perror("bs_acquire");
      return 1;
    }
    if (!gpu->vram || gpu->vram_mapped_size != gpu->bar1_size) return fail(die, "no mapping");
    if (bs_active_die(ctx) != die || !bs_is_mapped(ctx, die)) return fail(die, "not active");
    if (visit(gpu, !seen[die])) return 1;
    checked += seen[die] != NULL;
    seen[die] = gpu;
    /* Programs do both: release, or let the next acquire do it. */
    if (n % 3 == 0 && (bs_release(ctx, gpu) != 0 || bs_active_die(ctx) != -1)) {
      return fail(die, "not released");
    }
  }
  for (int die = 0; together && die < kMaxDies; ++die) {
    if (!seen[die]) continue;
    if (bs_refresh(ctx) != 0 || !bs_is_mapped(ctx, die)) return fail(die, "not mapped");
    if (visit(seen[die], 0)) return 1;
    ++checked;
  }
  printf("%d dies, %d slots, %d patterns found\n", bs_num_dies(ctx), bs_num_slots(ctx), checked);
  bs_free(ctx);
  return 0;
}
