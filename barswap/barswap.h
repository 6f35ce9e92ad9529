/* The C interface to /dev/bar_swap. Link with -lbarswap. Use a context from one thread at a time.
 * A call that fails returns NULL or -1 and sets errno; docs/bar-swap.md lists the values. */
#ifndef BARSWAP_BARSWAP_H
#define BARSWAP_BARSWAP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bs_context bs_context;

/* Belongs to its context, and lives until bs_free(). */
typedef struct bs_gpu {
  int die_id;
  uint64_t bar1_addr;
  uint64_t bar1_size;
  /* All of BAR1, or NULL on the older module. Using it while the die is out raises SIGBUS. */
  void* vram;
  size_t vram_mapped_size;
} bs_gpu;

bs_context* bs_init(void);
/* Leaves the slot where it is. */
void bs_free(bs_context* ctx);

/* These report the state as of the context's last move or bs_refresh(). */
int bs_num_dies(const bs_context* ctx);
int bs_num_slots(const bs_context* ctx);
int bs_is_mapped(const bs_context* ctx, int die);
int bs_active_die(const bs_context* ctx); /* -1 for none */
int bs_refresh(bs_context* ctx);

/* Releases the active die, gives the slot to `die` and maps its BAR1. */
bs_gpu* bs_acquire(bs_context* ctx, int die);
int bs_release(bs_context* ctx, bs_gpu* gpu);

/* Additions to the interface that rigs already had. */

int bs_is_older_module(const bs_context* ctx);
/* Keeps other processes from moving the slot, as the first move does anyway. */
int bs_claim(bs_context* ctx);

#define BS_MOVE_RESET 1u /* Reset the die's bus first. */
/* bs_acquire() without the mapping. Die -1 empties the slot. */
int bs_move(bs_context* ctx, int die, unsigned flags);

#ifdef __cplusplus
}
#endif

#endif
