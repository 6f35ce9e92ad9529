#pragma once

// A die's inbox, and its way into the inbox of its card's other die, which another process holds.

#include "kernels/cuda/context.h"

namespace diemux::kernels::cuda {

class Inboxes {
 public:
  // Empties it. It lasts as long as the context, since the peer may still have it mapped.
  InboxHandle open(const Lease& lease, const Context& context);
  // `state` is the address of the program's ExchangeState.
  void link(const Lease& lease, const Context& context, const InboxHandle& peers,
            CUdeviceptr state);

 private:
  CUdeviceptr own_ = 0;
  CUdeviceptr peers_ = 0;
};

}  // namespace diemux::kernels::cuda
