// The tensors of each architecture, in the order in which files hold them.

#include <algorithm>

#include "model/layout/layout.h"

namespace diemux::layout {
namespace {

class WeightList {
 public:
  explicit WeightList(const Shape& shape) : shape_(shape), width_(shape.width) {}

  std::vector<Weight> build() && {
    add_matrix("token_embd", {width_, shape_.vocabulary});
    if (shape_.is_encoder()) {
      add_encoder();
    } else {
      add_decoder();
    }
    return std::move(weights_);
  }

 private:
  bool is(std::string_view architecture) const { return shape_.architecture == architecture; }

  void add_matrix(const std::string& stem, std::vector<std::uint64_t> shape) {
    weights_.push_back({stem + ".weight", layer_, std::move(shape), true});
  }

  void add_f32(std::string kind, std::vector<std::uint64_t> shape) {
    weights_.push_back({std::move(kind), layer_, std::move(shape), false});
  }

  void add_norm(const std::string& stem) {
    add_f32(stem + ".weight", {width_});
    if (shape_.is_encoder()) add_f32(stem + ".bias", {width_});
  }

  // Of the matrix that was added last.
  void add_bias() {
    const Weight matrix = weights_.back();
    add_f32(matrix.kind.substr(0, matrix.kind.rfind('.')) + ".bias",
            {matrix.shape.begin() + 1, matrix.shape.end()});
  }

  void add_biased(const std::string& stem, std::vector<std::uint64_t> shape) {
    add_matrix(stem, std::move(shape));
    add_bias();
  }

  void add_decoder() {
    if (const std::uint64_t slice = shape_.gemma4.layer_input_width; slice != 0) {
      add_matrix("per_layer_token_embd", {slice * shape_.layers, shape_.vocabulary});
      add_matrix("per_layer_model_proj", {width_, slice * shape_.layers});
      add_f32("per_layer_proj_norm.weight", {slice});
    }
    const std::uint32_t interval = shape_.delta_net.attention_interval;
    for (layer_ = 0; *layer_ < shape_.layers; ++*layer_) {
      if (shape_.is_gemma()) {
        add_gemma_layer();
      } else {
        add_layer(interval == 0 || (*layer_ + 1) % interval == 0);
      }
    }
    layer_.reset();
    add_norm("output_norm");
    if (shape_.has_head()) add_matrix("output", {width_, shape_.vocabulary});
    if (shape_.pooling == Pooling::kRank) add_f32("cls.output.weight", {width_, 2});
    // They come last, so that a random model's other weights are the same with and without them.
    for (layer_ = shape_.layers; *layer_ < shape_.blocks(); ++*layer_) add_mtp_block();
  }

  void add_layer(bool attends) {
    add_norm("attn_norm");
    if (!attends) {
      add_delta_net();
    } else if (shape_.latent.rank != 0) {
      add_latent_attention();
    } else {
      add_attention();
    }
    const bool is_post = shape_.has_delta_net() || is("gpt-oss") || is("glm4moe");
    add_norm(is_post ? "post_attention_norm" : "ffn_norm");
    if (shape_.experts.count == 0 || *layer_ < shape_.experts.dense_layers) {
      add_feed_forward("", shape_.ffn_width);
    } else {
      add_experts();
    }
  }

  void add_gemma_layer() {
    add_norm("attn_norm");
    add_attention();
    add_norm("post_attention_norm");
    add_norm("ffn_norm");
    add_feed_forward("", shape_.ffn_width_of(*layer_));
    if (shape_.experts.count != 0) add_gemma_experts();
    add_norm("post_ffw_norm");
    if (const std::uint64_t slice = shape_.gemma4.layer_input_width; slice != 0) {
      add_matrix("inp_gate", {width_, slice});
      add_matrix("proj", {slice, width_});
      add_norm("post_norm");
    }
    if (is("gemma4")) add_f32("layer_output_scale.weight", {1});
  }

  void add_mtp_block() {
    add_norm("nextn.enorm");
    add_norm("nextn.hnorm");
    add_matrix("nextn.eh_proj", {2 * width_, width_});
    add_layer(true);
    add_norm("nextn.shared_head_norm");
  }

  void add_attention() {
    const bool has_window = shape_.has_gemma4_window(*layer_);
    const std::uint64_t head_size = has_window ? shape_.windows.head_size : shape_.head_size;
    const std::uint64_t queries = shape_.heads * head_size;
    const std::uint64_t keys = shape_.kv_heads_of(*layer_) * head_size;
    const bool has_keys = !shape_.shares_kv(*layer_);
    add_matrix("attn_q", {width_, shape_.has_delta_net() ? 2 * queries : queries});
    if (has_keys) add_matrix("attn_k", {width_, keys});
    if (has_keys && (has_window || !shape_.gemma4.keys_are_values))
      add_matrix("attn_v", {width_, keys});
    if (shape_.qkv_biases || is("qwen2") || is("gpt-oss")) {
      add_f32("attn_q.bias", {queries});
      add_f32("attn_k.bias", {keys});
      add_f32("attn_v.bias", {keys});
    }
    if (shape_.head_norms || shape_.is_gemma() || shape_.architecture.starts_with("qwen3")) {
      add_f32("attn_q_norm.weight", {head_size});
      if (has_keys) add_f32("attn_k_norm.weight", {head_size});
    }
    add_matrix("attn_output", {queries, width_});
    if (is("gpt-oss")) {
      add_bias();
      add_f32("attn_sinks.weight", {shape_.heads});
    }
  }

  void add_latent_attention() {
    const Latent& latent = shape_.latent;
    const std::uint64_t heads = shape_.heads;
    add_matrix("attn_q_a", {width_, latent.query_rank});
    add_f32("attn_q_a_norm.weight", {latent.query_rank});
    add_matrix("attn_q_b", {latent.query_rank, heads * shape_.head_size});
    add_matrix("attn_kv_a_mqa", {width_, latent.rank + shape_.rope_size});
    add_f32("attn_kv_a_norm.weight", {latent.rank});
    add_matrix("attn_k_b", {shape_.head_size - shape_.rope_size, latent.rank, heads});
    add_matrix("attn_v_b", {latent.rank, latent.value_size, heads});
    add_matrix("attn_output", {heads * latent.value_size, width_});
  }

  void add_delta_net() {
    const DeltaNet& net = shape_.delta_net;
    const std::uint64_t values = std::uint64_t{net.value_heads} * net.head_size;
    const std::uint64_t channels = values + std::uint64_t{2} * net.key_heads * net.head_size;
    add_matrix("attn_qkv", {width_, channels});
    add_matrix("attn_gate", {width_, values});
    add_f32("ssm_conv1d.weight", {net.conv_taps, channels});
    if (is("qwen3next")) {
      add_matrix("ssm_ba", {width_, std::uint64_t{2} * net.value_heads});
    } else {
      add_matrix("ssm_alpha", {width_, net.value_heads});
      add_matrix("ssm_beta", {width_, net.value_heads});
    }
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
    if (is("gpt-oss")) add_bias();
    if (shape_.is_glm()) add_f32("exp_probs_b.bias", {experts.count});
    const auto add_stack = [&](const char* stem, std::uint64_t columns, std::uint64_t rows) {
      add_matrix(stem, {columns, rows, experts.count});
      if (is("gpt-oss")) add_bias();
    };
    add_stack("ffn_gate_exps", width_, experts.width);
    add_stack("ffn_up_exps", width_, experts.width);
    add_stack("ffn_down_exps", experts.width, width_);
    if (experts.shared_width == 0) return;
    if (!shape_.is_glm()) add_f32("ffn_gate_inp_shexp.weight", {width_});
    add_feed_forward("_shexp", experts.shared_width);
  }

  void add_gemma_experts() {
    const Experts& experts = shape_.experts;
    add_norm("post_ffw_norm_1");
    add_f32("ffn_gate_inp.scale", {width_});
    add_f32("ffn_gate_inp.weight", {width_, experts.count});
    add_norm("pre_ffw_norm_2");
    add_matrix("ffn_gate_up_exps", {width_, std::uint64_t{2} * experts.width, experts.count});
    add_matrix("ffn_down_exps", {experts.width, width_, experts.count});
    add_f32("ffn_down_exps.scale", {experts.count});
    add_norm("post_ffw_norm_2");
  }

  void add_encoder() {
    add_f32("token_types.weight", {width_, shape_.token_types});
    if (is("bert")) add_f32("position_embd.weight", {width_, shape_.context});
    add_norm("token_embd_norm");
    for (layer_ = 0; *layer_ < shape_.layers; ++*layer_) {
      if (is("bert")) {
        add_bert_layer();
      } else {
        add_nomic_layer();
      }
    }
    layer_.reset();
    if (shape_.pooling != Pooling::kRank) return;
    add_f32("cls.weight", {width_, width_});
    add_bias();
    add_f32("cls.output.weight", {width_, 1});
    add_bias();
  }

  void add_bert_layer() {
    for (const char* stem : {"attn_q", "attn_k", "attn_v", "attn_output"})
      add_biased(stem, {width_, width_});
    add_norm("attn_output_norm");
    add_biased("ffn_up", {width_, shape_.ffn_width});
    add_biased("ffn_down", {shape_.ffn_width, width_});
    add_norm("layer_output_norm");
  }

  void add_nomic_layer() {
    add_matrix("attn_qkv", {width_, 3 * width_});
    add_matrix("attn_output", {width_, width_});
    add_norm("attn_output_norm");
    add_feed_forward("", shape_.ffn_width);
    add_norm("layer_output_norm");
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

std::vector<Weight> weights_of(const Shape& shape) {
  return WeightList(shape).build();
}

std::vector<float> factors_that_turn(double share, std::uint32_t head_size) {
  std::vector<float> factors(head_size / 2, 1e30F);
  std::fill_n(factors.begin(),
              static_cast<std::size_t>(std::clamp(share, 0.0, 1.0) * head_size) / 2, 1.0F);
  return factors;
}

}  // namespace diemux::layout
