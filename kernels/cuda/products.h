#pragma once

// The matrix products of an operation, as both kinds of row see them.

#include <limits>
#include <vector>

#include "kernels/cuda/lower.h"
#include "kernels/ops/rounding.h"

namespace diemux::kernels::cuda {

// Rows of activations, and the norm that they get first.
struct ProductInput {
  const float* rows;
  const float* norm = nullptr;
  float epsilon = 0;
};

struct Product {
  Tensor matrix;
  Segment segment;

  std::uint32_t units() const { return matrix.columns / kUnitWeights; }
  std::uint32_t tiles() const { return divide_up(matrix.rows, kPackedRows); }
  bool is_gated() const { return segment.gated_tiles != nullptr; }
};
using Products = std::vector<Product>;

Product product(const LoadedProgram& loaded, TensorId weight, float* output, Epilogue epilogue);
Products products_of(const LoadedProgram& loaded, const Project& project);
ProductInput input_of(const LoadedProgram& loaded, const Project& project);
// Gate and up, into the experts' hidden rows, unless they are to be activated apart.
Products first_products_of(const LoadedProgram& loaded, const Experts& experts);
bool activates_apart(const Experts& experts);
ChoiceArgs choice_of(const LoadedProgram& loaded, const Experts& experts);
// Where the experts' hidden rows lie, one for each choice.
float* hidden_rows_of(const LoadedProgram& loaded, const Experts& experts);
bool only_adds_to(const Project& project, BufferId output);
bool is_slice(const Project& project);

// Makes one product of a kGate product and the one before it, if they are alike.
Products join_gated(const Products& products);

// Lists of products that can share a launch, in an order that keeps a kGate after what it gates.
std::vector<Products> group(const Products& products,
                            bool (*can_share)(const Product&, const Product&));

// Numbers the products' blocks, and returns their count.
template <typename BlocksOf>
std::uint32_t place(const Products& products, Segment (&into)[kMaxSegments], BlocksOf blocks_of) {
  for (Segment& unused : into) unused.first_block = std::numeric_limits<std::uint32_t>::max();
  std::uint32_t blocks = 0;
  for (std::size_t i = 0; i < products.size(); ++i) {
    into[i] = products[i].segment;
    into[i].first_block = blocks;
    blocks += blocks_of(products[i]);
  }
  return blocks;
}

}  // namespace diemux::kernels::cuda
