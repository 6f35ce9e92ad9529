#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/arch/keys.h"
#include "model/arch/model.h"

namespace diemux::arch {

// Some of a fused tensor's rows, for each of its experts.
struct RowChoice {
  std::vector<kernels::Run> runs;
  std::uint32_t rows_in_file = 0;
};

// `run` within each of `count` periods of rows.
RowChoice in_each_period(std::uint32_t count, std::uint32_t period, kernels::Run run);

// Puts a Stage together. A tensor is asked for by its name and the shape that it must have; asking
// twice gives the same id. Inside a layer, names are relative to it: "attn_norm.weight".
class Builder {
 public:
  using Shape = std::vector<std::uint64_t>;

  explicit Builder(std::shared_ptr<const gguf::File> file);

  // From here on, names and keys are those of `file`, and operations are the drafter's. Gives the
  // buffer that is then the model's residual.
  kernels::BufferId begin_drafter(std::shared_ptr<const gguf::File> file);

  const gguf::File& file() const { return *file_; }
  const Keys& keys() const { return *keys_; }
  std::uint32_t width() const { return stage_.program.buffer_widths[kernels::kResidual]; }
  float epsilon() const { return epsilon_; }
  std::uint32_t layer() const { return layer_; }

  void enter_layer(std::uint32_t layer);
  void leave_layer() { prefix_.clear(); }

  bool has(std::string_view name) const;
  kernels::TensorId vector(std::string_view name, const Shape& shape);
  // kNone if the file lacks it.
  kernels::TensorId optional_vector(std::string_view name, std::uint32_t length);
  kernels::TensorId matrix(std::string_view name, std::uint32_t columns, std::uint32_t rows,
                           std::uint32_t experts = 1);
  // An embedding or a head, cut or padded with zeros to `rows`.
  kernels::TensorId vocabulary_matrix(std::string_view name, std::uint32_t rows);
  kernels::TensorId some_rows(std::string_view name, std::uint32_t columns, const RowChoice& choice,
                              std::uint32_t experts = 1);
  kernels::TensorId some_columns(std::string_view name, std::uint32_t columns, kernels::Run choice,
                                 std::uint32_t rows);
  void spare(std::string_view name);
  void borrow_from(std::uint32_t layer) {
    stage_.first_lender = std::min(stage_.first_lender, layer);
  }
  void scale_first_values(kernels::TensorId vector, std::uint32_t count, float factor) {
    stage_.sources.at(vector).factors.assign(count, factor);
  }
  void deal_columns(kernels::TensorId matrix, std::uint32_t run) {
    stage_.sources.at(matrix).dealt_columns = run;
  }
  // A vector that all layers share, computed once.
  kernels::TensorId computed(const std::string& name,
                             const std::function<std::vector<float>()>& compute);
  // The values of a vector outside the layers. Empty if the file lacks it.
  std::vector<float> read_global(std::string_view name, std::uint32_t length) const;

  // Lasts until release_buffers(); after that, another part of the model reuses it.
  kernels::BufferId buffer(std::uint32_t buffer_width);
  std::uint32_t width_of(kernels::BufferId id) const { return stage_.program.buffer_widths[id]; }
  void release_buffers() { taken_.assign(taken_.size(), false); }

  // A buffer with a part for each of the stage's layers. It is never released.
  struct LayerInputs {
    kernels::BufferId buffer = kernels::kNone;
    std::uint32_t first_layer = 0;
  };
  const LayerInputs& layer_inputs() const { return layer_inputs_; }
  void keep_layer_inputs(LayerInputs inputs) { layer_inputs_ = inputs; }

  void emit(std::string label, const kernels::Operation& operation);
  // The model's, not its drafter's.
  const kernels::Operation& last_operation() const { return stage_.program.operations.back(); }
  Stage finish() &&;

 private:
  const gguf::Tensor& find(const std::string& full_name, const Shape& shape) const;
  kernels::TensorId add(const kernels::Tensor& tensor, Source source);
  kernels::TensorId add_matrix(std::uint32_t columns, std::uint32_t rows, std::uint32_t experts,
                               Source source);

  Stage stage_;
  std::shared_ptr<const gguf::File> file_;
  std::optional<Keys> keys_;
  float epsilon_;
  std::uint32_t layer_ = 0;
  std::string prefix_;
  std::map<std::pair<const gguf::File*, std::string>, kernels::TensorId> ids_;
  std::vector<bool> taken_;  // For each buffer.
  LayerInputs layer_inputs_;
};

}  // namespace diemux::arch
