#pragma once

// What an embedding or reranking model makes of its last layer's rows. It is so little work that
// the host does it.

#include <cstdint>
#include <span>
#include <vector>

#include "model/arch/model.h"

namespace diemux::arch {

class Pooler {
 public:
  // Throws gguf::Error if a reranker lacks what it scores with.
  Pooler(const gguf::File& file, const Facts& facts);

  // From the rows that end a text, or all of them if Facts::needs_whole_text(). Gives the text's
  // vector, at any length; or for a reranker one value, the relevance from 0 to 1.
  std::vector<float> pool(std::span<const float> rows) const;

 private:
  struct Dense {
    std::vector<float> weights;  // [output][width]
    std::vector<float> biases;

    std::vector<double> operator()(std::span<const double> input) const;
  };

  Dense read_dense(const gguf::File& file, const std::string& name, std::uint32_t rows) const;
  Dense read_verdict_rows(const gguf::File& file) const;
  std::vector<double> summary(std::span<const float> rows) const;

  Pooling pooling_;
  bool is_bidirectional_;
  std::size_t width_;
  Dense hidden_;  // BERT's, before a tanh.
  Dense scores_;  // One logit, or those of yes and no.
};

}  // namespace diemux::arch
