#pragma once

// Stands in for the other ranks of a stage, so that one can be timed alone.

#include "tests/kepler/machine/grid.h"

namespace diemux::kepler {

// Writes every packet that this launch of `exchange` will wait for. They hold zeros. False if a
// channel has several rounds, whose packets cannot all be there at once.
bool forge_packets(const Grid& exchange);

}  // namespace diemux::kepler
