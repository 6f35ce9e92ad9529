#pragma once

// A GGUF model as programs for dies. It knows no backend.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/ops/ranks.h"
#include "model/gguf/file.h"

namespace diemux::arch {

struct LayerRange {
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

// What one token costs, apart from attending to earlier ones.
struct Cost {
  std::uint64_t weight_bytes = 0;  // Read, as the file stores them.
  std::uint64_t flops = 0;
};

// What a model gives instead of tokens, by GGUF's numbers: see pooler.h.
enum class Pooling : std::uint32_t { kNone, kMean, kFirst, kLast, kRank };

// Of a file whose architecture can pool. Throws gguf::Error for a kind that is not known.
Pooling pooling_of(const gguf::File& file);

struct Facts {
  std::string architecture;
  std::string name;  // The file's general.name, if it has one.
  std::uint32_t width = 0;
  std::uint32_t vocabulary = 0;
  std::uint32_t trained_context = 0;
  // One that the architecture does not follow. If not 0, a longer context is refused.
  std::uint32_t sliding_window = 0;
  std::uint32_t layers = 0;
  std::uint32_t most_stages = 0;  // The last must hold every layer from most_stages - 1 on.
  Pooling pooling = Pooling::kNone;
  bool is_bidirectional = false;
  // These four count a drafter too, since it shares the model's pools.
  std::uint32_t attention_layers = 0;  // Without a window.
  bool has_windows = false;
  bool recurrent = false;
  std::uint32_t most_journal_rows = 0;
  std::uint64_t parameters = 0;
  std::uint64_t weight_bytes = 0;  // Of the tensors that are used.
  Cost per_token;                  // With the head.
  std::uint64_t flops_per_earlier_token = 0;
  std::uint64_t kv_values_per_token = 0;  // Like the last, it leaves out windows.

  bool has_states() const { return recurrent || has_windows; }
  bool generates() const { return pooling == Pooling::kNone; }
  // In one step, with none of it from a cache.
  bool needs_whole_text() const {
    return is_bidirectional || pooling == Pooling::kMean || pooling == Pooling::kFirst;
  }
};

// Where the bytes of one of a program's tensors come from.
struct Source {
  std::string name;
  std::shared_ptr<const gguf::File> file;
  const gguf::Tensor* tensor = nullptr;
  // What a matrix takes of each expert's `rows_in_file` rows. Any further rows are zero.
  std::vector<kernels::Run> runs;
  std::uint32_t rows_in_file = 0;
  std::uint32_t first_column = 0;
  // If not 0, runs of this many of the file's columns are dealt out to order.h's slices in turn.
  std::uint32_t dealt_columns = 0;
  std::vector<float> values;   // Computed, if there is no `tensor`.
  std::vector<float> factors;  // Of the first values of a vector's `tensor`.
  // For a rank: what the above describe, and its part of that.
  kernels::Tensor whole;
  std::optional<kernels::Cut> cut;
};

// One die's share of a model.
struct Stage {
  kernels::Program program;
  std::vector<std::string> labels;  // For each operation, as "ffn_down"; the same in every layer.
  std::vector<Source> sources;      // For each tensor.
  std::vector<const gguf::Tensor*> spared;  // Those that the file may hold, but nothing needs.
  std::uint32_t first_lender = UINT32_MAX;  // The first layer whose KV a later one reads.

  // The bytes of a kernels::Upload. `out` takes row_count * row_bytes(type, columns). Thread-safe.
  void read_rows(kernels::TensorId tensor, std::uint32_t first_row, std::uint32_t row_count,
                 std::span<std::byte> out) const;

  Stage for_rank(const kernels::Division& division, std::uint32_t rank) &&;
};

// The cost of one of a program's operations.
Cost cost_of(const kernels::Program& program, const kernels::Operation& operation);

class Pooler;

enum class DrafterKind : std::uint32_t { kNone, kMtp, kModel };

// All const calls are thread-safe.
class Model {
 public:
  // Checks every key and tensor, and throws gguf::Error for whatever it cannot run exactly.
  explicit Model(std::shared_ptr<const gguf::File> file);
  explicit Model(const std::string& path) : Model(std::make_shared<const gguf::File>(path)) {}

  const Facts& facts() const { return facts_; }
  const gguf::File& file() const { return *file_; }
  // Null if it generates text.
  const std::shared_ptr<const Pooler>& pooler() const { return pooler_; }
  // Throws gguf::Error unless it does.
  void require_generation() const;

  // The same model, with a drafter on its last stage. `file` has its MTP head, and may be the
  // model's own; or it is a smaller model with the same vocabulary. Throws gguf::Error otherwise.
  Model with_drafter(std::shared_ptr<const gguf::File> file) const;
  Model without_drafter() const;
  DrafterKind drafter() const { return drafter_kind_; }
  // Null without a drafter.
  const std::shared_ptr<const gguf::File>& drafter_file() const { return drafter_file_; }
  // The model's file, if it has an MTP head. Otherwise null.
  std::shared_ptr<const gguf::File> own_head() const;
  // Of its files.
  std::uint64_t fingerprint() const;

  // Stage 0 also embeds, and the last one also predicts or returns its rows. Throws gguf::Error if
  // the model cannot run with that context or KV type.
  Stage stage(LayerRange layers, std::uint32_t index, std::uint32_t stage_count,
              const kernels::Capacity& capacity) const;

 private:
  Stage build(LayerRange layers, bool embeds, bool predicts) const;

  std::shared_ptr<const gguf::File> file_;
  Facts facts_;
  std::shared_ptr<const Pooler> pooler_;
  DrafterKind drafter_kind_ = DrafterKind::kNone;
  std::shared_ptr<const gguf::File> drafter_file_;
  std::uint32_t drafter_layers_ = 0;  // Of a draft model.
};

}  // namespace diemux::arch
