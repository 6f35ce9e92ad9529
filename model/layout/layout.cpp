#include "model/layout/layout.h"

#include <map>

namespace diemux::layout {
namespace {

class WeightList {
 public:
  explicit WeightList(const Shape& shape) : shape_(shape), width_(shape.width) {}

  std::vector<Weight> build() && {
    add_matrix("token_embd", {width_, shape_.vocabulary});
    const std::uint32_t interval = shape_.delta_net.attention_interval;
    for (layer_ = 0; *layer_ < shape_.layers; ++*layer_) {
      add_layer(interval == 0 || (*layer_ + 1) % interval == 0);
    }
    layer_.reset();
    add_f32("output_norm.weight", {width_});
    if (!shape_.tied_head) add_matrix("output", {width_, shape_.vocabulary});
    // They come last, so that a random model's other weights are the same with and without them.
    for (layer_ = shape_.layers; *layer_ < shape_.blocks(); ++*layer_) add_mtp_block();
    return std::move(weights_);
  }

 private:
  void add_matrix(const std::string& stem, std::vector<std::uint64_t> shape) {
    weights_.push_back({stem + ".weight", layer_, std::move(shape), true});
  }

  void add_f32(std::string kind, std::vector<std::uint64_t> shape) {
    weights_.push_back({std::move(kind), layer_, std::move(shape), false});
  }

  void add_layer(bool attends) {
    add_f32("attn_norm.weight", {width_});
    if (attends) {
      add_attention();
    } else {
      add_delta_net();
    }
    const bool is_hybrid = shape_.delta_net.attention_interval != 0;
    add_f32(is_hybrid ? "post_attention_norm.weight" : "ffn_norm.weight", {width_});
    if (shape_.experts.count == 0) {
      add_feed_forward("", shape_.ffn_width);
    } else {
      add_experts();
    }
  }

  void add_mtp_block() {
    add_f32("nextn.enorm.weight", {width_});
    add_f32("nextn.hnorm.weight", {width_});
    add_matrix("nextn.eh_proj", {2 * width_, width_});
    add_layer(true);
    add_f32("nextn.shared_head_norm.weight", {width_});
  }

  void add_attention() {
    const std::uint64_t queries = std::uint64_t{shape_.heads} * shape_.head_size;
    const std::uint64_t keys = std::uint64_t{shape_.kv_heads} * shape_.head_size;
    const bool gated = shape_.architecture.starts_with("qwen35");
    add_matrix("attn_q", {width_, gated ? 2 * queries : queries});
    add_matrix("attn_k", {width_, keys});
    add_matrix("attn_v", {width_, keys});
    if (shape_.architecture == "qwen2") {
      add_f32("attn_q.bias", {queries});
      add_f32("attn_k.bias", {keys});
      add_f32("attn_v.bias", {keys});
    }
    if (shape_.architecture.starts_with("qwen3")) {
      add_f32("attn_q_norm.weight", {shape_.head_size});
      add_f32("attn_k_norm.weight", {shape_.head_size});
    }
    add_matrix("attn_output", {queries, width_});
  }

  void add_delta_net() {
    const DeltaNet& net = shape_.delta_net;
    const std::uint64_t values = std::uint64_t{net.value_heads} * net.head_size;
    const std::uint64_t channels = values + std::uint64_t{2} * net.key_heads * net.head_size;
    add_matrix("attn_qkv", {width_, channels});
    add_matrix("attn_gate", {width_, values});
    add_f32("ssm_conv1d.weight", {net.conv_taps, channels});
    add_matrix("ssm_alpha", {width_, net.value_heads});
    add_matrix("ssm_beta", {width_, net.value_heads});
    add_f32("ssm_a", {net.value_heads});
    add_f32("ssm_dt.bias", {net.value_heads});
    add_f32("ssm_norm.weight", {net.head_size});
    add_matrix("ssm_out", {values, width_});
  }

  void add_feed_forward(const std::string& suffix, std::uint64_t hidden) {
    add_matrix("ffn_gate" + suffix, {width_, hidden});
    add_matrix("ffn_up" + suffix, {width_, hidden});
    add_matrix("ffn_down" + suffix, {hidden, width_});
  }

  void add_experts() {
    const Experts& experts = shape_.experts;
    add_f32("ffn_gate_inp.weight", {width_, experts.count});
    add_matrix("ffn_gate_exps", {width_, experts.width, experts.count});
    add_matrix("ffn_up_exps", {width_, experts.width, experts.count});
    add_matrix("ffn_down_exps", {experts.width, width_, experts.count});
    if (experts.shared_width == 0) return;
    add_f32("ffn_gate_inp_shexp.weight", {width_});
    add_feed_forward("_shexp", experts.shared_width);
  }

  const Shape& shape_;
  std::uint64_t width_;
  std::optional<std::uint32_t> layer_;
  std::vector<Weight> weights_;
};

}  // namespace

std::string Weight::name() const {
  return layer ? "blk." + std::to_string(*layer) + "." + kind : kind;
}

gguf::Metadata metadata_of(const Shape& shape) {
  gguf::Metadata metadata;
  const auto set = [&](const char* key, auto value) {
    metadata.set(shape.architecture + "." + key, std::move(value));
  };
  metadata.set("general.architecture", shape.architecture);
  metadata.set("general.quantization_version", 2U);
  set_block_counts(metadata, shape);
  set("embedding_length", shape.width);
  set("vocab_size", shape.vocabulary);
  set("context_length", shape.context);
  set("attention.head_count", shape.heads);
  set("attention.head_count_kv", shape.kv_heads);
  set("attention.key_length", shape.head_size);
  set("attention.value_length", shape.head_size);
  set("attention.layer_norm_rms_epsilon", shape.norm_epsilon);
  set("rope.freq_base", shape.rope_base);
  set("rope.dimension_count", shape.rope_size == 0 ? shape.head_size : shape.rope_size);
  if (!shape.rope_sections.empty()) set("rope.dimension_sections", shape.rope_sections);
  if (shape.ffn_width != 0) set("feed_forward_length", shape.ffn_width);
  if (const Experts& experts = shape.experts; experts.count != 0) {
    set("expert_count", experts.count);
    set("expert_used_count", experts.used);
    set("expert_feed_forward_length", experts.width);
    if (experts.shared_width != 0) set("expert_shared_feed_forward_length", experts.shared_width);
  }
  if (const DeltaNet& net = shape.delta_net; net.attention_interval != 0) {
    set("full_attention_interval", net.attention_interval);
    set("ssm.conv_kernel", net.conv_taps);
    set("ssm.state_size", net.head_size);
    set("ssm.inner_size", net.head_size * net.value_heads);
    set("ssm.group_count", net.key_heads);
    set("ssm.time_step_rank", net.value_heads);
  }
  return metadata;
}

void set_block_counts(gguf::Metadata& metadata, const Shape& shape) {
  metadata.set(shape.architecture + ".block_count", shape.blocks());
  if (shape.mtp_layers != 0)
    metadata.set(shape.architecture + ".nextn_predict_layers", shape.mtp_layers);
}

std::vector<Weight> weights_of(const Shape& shape) {
  return WeightList(shape).build();
}

void set_file_type(gguf::Metadata& metadata, const std::string& mix) {
  static const std::map<std::string, std::uint32_t> ids{
      {"F32", 0},  {"F16", 1},     {"Q4_0", 2},    {"Q4_1", 3},  {"Q8_0", 7},  {"Q5_0", 8},
      {"Q5_1", 9}, {"Q3_K_M", 12}, {"Q4_K_M", 15}, {"Q6_K", 18}, {"BF16", 32},
  };
  if (ids.contains(mix)) metadata.set("general.file_type", ids.at(mix));
}

}  // namespace diemux::layout
