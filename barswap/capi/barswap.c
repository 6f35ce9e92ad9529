#include "barswap/barswap.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "barswap/module/ioctl.h"

_Static_assert(BS_MOVE_RESET == BAR_SWAP_ACQUIRE_RESET, "flags pass straight to the module");

struct bs_context {
  int fd;
  int older_module;
  struct bar_swap_query state;
  bs_gpu gpus[BAR_SWAP_MAX_DIES];
};

static int invalid(void) {
  errno = EINVAL;
  return -1;
}

bs_context* bs_init(void) {
  bs_context* ctx = calloc(1, sizeof(*ctx));
  if (!ctx) return NULL;
  ctx->fd = open("/dev/bar_swap", O_RDWR | O_CLOEXEC);
  if (ctx->fd < 0 || bs_refresh(ctx) != 0) {
    bs_free(ctx);
    return NULL;
  }
  struct bar_swap_info info = {0};
  ctx->older_module = ioctl(ctx->fd, BAR_SWAP_INFO, &info) != 0 || info.version == 0;
  return ctx;
}

void bs_free(bs_context* ctx) {
  if (!ctx) return;
  const int error = errno;
  for (int die = 0; die < BAR_SWAP_MAX_DIES; ++die) {
    if (ctx->gpus[die].vram) munmap(ctx->gpus[die].vram, ctx->gpus[die].vram_mapped_size);
  }
  if (ctx->fd >= 0) close(ctx->fd);
  free(ctx);
  errno = error;
}

int bs_num_dies(const bs_context* ctx) {
  if (!ctx) return 0;
  return ctx->state.die_count < BAR_SWAP_MAX_DIES ? (int)ctx->state.die_count : BAR_SWAP_MAX_DIES;
}

int bs_num_slots(const bs_context* ctx) {
  return ctx ? (int)ctx->state.slot_count : 0;
}

int bs_is_mapped(const bs_context* ctx, int die) {
  return die >= 0 && die < bs_num_dies(ctx) && ctx->state.mapped[die];
}

int bs_active_die(const bs_context* ctx) {
  return ctx && ctx->state.active_die != BAR_SWAP_NO_DIE ? (int)ctx->state.active_die : -1;
}

int bs_refresh(bs_context* ctx) {
  return ctx ? ioctl(ctx->fd, BAR_SWAP_QUERY, &ctx->state) : invalid();
}

int bs_is_older_module(const bs_context* ctx) {
  return ctx && ctx->older_module;
}

int bs_claim(bs_context* ctx) {
  if (!ctx) return invalid();
  return ctx->older_module ? 0 : ioctl(ctx->fd, BAR_SWAP_CLAIM);
}

/* Even a move that fails may have emptied the slot, so the state is read again either way. */
static int move_slot(bs_context* ctx, unsigned long command, void* request) {
  const int result = ioctl(ctx->fd, command, request);
  const int error = errno;
  bs_refresh(ctx);
  errno = error;
  return result;
}

static int release_die(bs_context* ctx, int die) {
  struct bar_swap_release request = {.die = (__u32)die};
  return move_slot(ctx, BAR_SWAP_RELEASE, &request);
}

int bs_move(bs_context* ctx, int die, unsigned flags) {
  if (!ctx || die < -1 || die >= bs_num_dies(ctx)) return invalid();
  if (die == -1) {
    if (bs_refresh(ctx) != 0) return -1;
    return bs_active_die(ctx) < 0 ? 0 : release_die(ctx, bs_active_die(ctx));
  }
  struct bar_swap_acquire request = {.die = (__u32)die, .flags = flags};
  if (move_slot(ctx, BAR_SWAP_ACQUIRE, &request) != 0) return -1;
  ctx->gpus[die].die_id = die;
  ctx->gpus[die].bar1_addr = request.bar1_address;
  ctx->gpus[die].bar1_size = request.bar1_size;
  return 0;
}

bs_gpu* bs_acquire(bs_context* ctx, int die) {
  if ((die < 0 ? invalid() : bs_move(ctx, die, 0)) != 0) return NULL;
  bs_gpu* gpu = &ctx->gpus[die];
  if (!gpu->vram && !ctx->older_module) {
    void* vram = mmap(NULL, gpu->bar1_size, PROT_READ | PROT_WRITE, MAP_SHARED, ctx->fd,
                      (off_t)die << BAR_SWAP_MMAP_SHIFT);
    if (vram != MAP_FAILED) {
      gpu->vram = vram;
      gpu->vram_mapped_size = gpu->bar1_size;
    }
  }
  return gpu;
}

int bs_release(bs_context* ctx, bs_gpu* gpu) {
  return ctx && gpu ? release_die(ctx, gpu->die_id) : invalid();
}
