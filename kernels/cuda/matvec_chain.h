#pragma once

// Builds a launch of the `matvec` kernel, or for several rows of `mixture`: a chain of links, each
// of which waits for the one before. No bit of a result depends on how the work is shared out here.

#include "kernels/cuda/products.h"

namespace diemux::kernels::cuda {

class MatvecChain {
 public:
  // `args` says which rows there are. `copies` of the chain run side by side, each for one row.
  MatvecChain(const LoadedProgram& loaded, const ChainArgs& args, std::uint32_t copies)
      : loaded_(loaded), args_(args), copies_(copies) {}

  // These two add nothing, and give false, if the launch has no room. Nor does it take a slice.
  bool add(const Project& project);
  // `shared_down` is the next operation, if it only adds a product to the experts' output.
  // Of experts that are activated apart, it takes only what comes before that.
  bool add(const Experts& experts, const Project* shared_down);
  // A link of products that need nothing of each other.
  void add_link(const Products& products, const ProductInput& input,
                PartRole role = PartRole::kPlain);

  Launch finish();

 private:
  bool can_run_beside_last(const Project& project) const;
  void add_part(const Product& product, const ProductInput& input, PartRole role);
  bool has_one_row() const { return args_.most_rows == 1; }
  Launch launch_of(std::uint32_t blocks) const;

  const LoadedProgram& loaded_;
  ChainArgs args_;
  std::uint32_t copies_;
  std::uint32_t part_count_ = 0;
  const Project* last_ = nullptr;  // If the last link is all of it, and nothing else.
  std::uint32_t work_bytes_ = sizeof(ChoiceMemory);  // After the kernel's own shared memory.
};

}  // namespace diemux::kernels::cuda
