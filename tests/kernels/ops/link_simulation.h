#pragma once

// The shipped Courier on simulated PCIe links, packet by packet, to judge the table of costs by.
//
// A card's link is two queues, one for each direction. A read is a request that queues behind all
// earlier writes, as PCIe's ordering rules demand, and then an answer. A rank polls a tag as the
// kernel does, and every poll takes its turn on the link.

#include <cstdint>

#include "kernels/ops/costs.h"

namespace diemux::kernels {

// Ranks 2n and 2n + 1 share a link if `links` has two sharers.
double simulate_transfer(const Transfer& transfer, std::uint32_t rows, const Links& links);

}  // namespace diemux::kernels
