#include "kernels/cuda/inboxes.h"

#include <array>
#include <bit>
#include <utility>

namespace diemux::kernels::cuda {
namespace {

// A smaller allocation may share its pages, and so its handle, with others.
constexpr std::size_t kInboxBytes = std::size_t{2} << 20;
static_assert(sizeof(Postbox) <= kInboxBytes);
static_assert(offsetof(ExchangeState, inbox) == 0 && offsetof(ExchangeState, peers_inbox) == 8);

}  // namespace

InboxHandle Inboxes::open(const Lease& lease, const Context& context) {
  if (own_ == 0) context.driver.cuMemAlloc(lease, &own_, kInboxBytes);
  CUipcMemHandle handle{};
  context.driver.cuIpcGetMemHandle(lease, &handle, own_);
  context.driver.cuMemsetD8Async(lease, own_, 0, kInboxBytes, context.stream);
  context.synchronize(lease);
  return std::bit_cast<InboxHandle>(handle);
}

void Inboxes::link(const Lease& lease, const Context& context, const InboxHandle& peers,
                   CUdeviceptr state) {
  // An earlier peer may have died, and the driver may then have nothing to close.
  if (peers_ != 0) context.driver.cuIpcCloseMemHandle.attempt(lease, std::exchange(peers_, 0));
  context.driver.cuIpcOpenMemHandle(lease, &peers_, std::bit_cast<CUipcMemHandle>(peers),
                                    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  const std::array addresses{own_, peers_};
  context.driver.cuMemcpyHtoDAsync(lease, state, addresses.data(), sizeof addresses,
                                   context.stream);
  context.synchronize(lease);
}

}  // namespace diemux::kernels::cuda
