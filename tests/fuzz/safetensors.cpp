// A checkpoint, through the whole conversion: config.json, tokenizer.json, then model.safetensors.

#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "model/convert/convert.h"
#include "model/gguf/metadata.h"
#include "tests/fuzz/target.h"

namespace diemux::fuzz {
namespace {

// A header that comes without its length is given the right one, so that it may grow and shrink.
std::string with_length(std::string_view weights) {
  const std::uint64_t length = weights.size();
  return std::string(reinterpret_cast<const char*>(&length), weights.starts_with('{') ? 8 : 0)
      .append(weights);
}

bool run(std::string_view input) {
  write_scratch("config.json", take_part(input));
  write_scratch("tokenizer.json", take_part(input));
  append_zeros(write_scratch("model.safetensors", with_length(input)));
  try {
    const gguf::Folder folder(scratch_folder());
    gguf::PendingFile file(folder, "converted.gguf");
    convert::convert(convert::Checkpoint(folder, "checkpoint"), "Q8_0", file, {});
    return true;
  } catch (const convert::Error&) {
    return false;
  } catch (const gguf::Error&) {
    return false;
  }
}

using Tensors = std::vector<std::pair<std::string, std::vector<int>>>;

std::string seed(std::string_view settings, Tensors layer) {
  constexpr std::string_view kCommon = R"("num_hidden_layers":1,"hidden_size":32,"vocab_size":5,
"max_position_embeddings":99,"num_attention_heads":2,"head_dim":16,"tie_word_embeddings":true)";
  constexpr std::string_view kTokenizerJson = R"({"model":{"vocab":{"a":0,"b":1,"ab":2},
"merges":[["a","b"]]},"added_tokens":[{"id":3,"content":"<s>","special":true}],
"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false}})";
  layer.push_back({"input_layernorm.weight", {32}});
  layer.push_back({"post_attention_layernorm.weight", {32}});
  Tensors tensors{{"embed_tokens.weight", {5, 32}}, {"norm.weight", {32}}};
  for (const auto& [name, shape] : layer) tensors.emplace_back("layers.0." + name, shape);
  std::string header = R"({"__metadata__":{})";
  int end = 0;
  for (const auto& [name, shape] : tensors) {
    const int begin = end;
    end += std::accumulate(shape.begin(), shape.end(), 2, std::multiplies<>());
    header += fmt::format(R"(,"model.{}":{{"dtype":"BF16","shape":[{}],"data_offsets":[{},{}]}})",
                          name, fmt::join(shape, ","), begin, end);
  }
  return fmt::format("{{{1},{2}}}{0}{3}{0}{4}}}", kSeparator, kCommon, settings, kTokenizerJson,
                     header);
}

std::vector<std::string> seeds() {
  Tensors dense;
  for (const char* name : {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate",
                           "mlp.up", "mlp.down"}) {
    dense.push_back({fmt::format("{}_proj.weight", name), {32, 32}});
  }
  return {seed(R"("model_type":"llama","intermediate_size":32,"rope_scaling":{"type":"llama3",
"factor":8,"low_freq_factor":1,"high_freq_factor":4,"original_max_position_embeddings":64})",
               dense),
          seed(R"("model_type":"qwen3_5_moe_text","num_experts":2,"num_experts_per_tok":1,
"moe_intermediate_size":32,"shared_expert_intermediate_size":32,"layer_types":["linear_attention"],
"linear_num_key_heads":2,"linear_num_value_heads":4,"linear_key_head_dim":8,
"linear_value_head_dim":8,"linear_conv_kernel_dim":4)",
               {{"linear_attn.in_proj_qkv.weight", {64, 32}},
                {"linear_attn.in_proj_z.weight", {32, 32}},
                {"linear_attn.in_proj_a.weight", {4, 32}},
                {"linear_attn.in_proj_b.weight", {4, 32}},
                {"linear_attn.conv1d.weight", {64, 1, 4}},
                {"linear_attn.A_log", {4}},
                {"linear_attn.dt_bias", {4}},
                {"linear_attn.norm.weight", {8}},
                {"linear_attn.out_proj.weight", {32, 32}},
                {"mlp.gate.weight", {2, 32}},
                {"mlp.experts.gate_up_proj", {2, 64, 32}},
                {"mlp.experts.down_proj", {2, 32, 32}},
                {"mlp.shared_expert_gate.weight", {1, 32}},
                {"mlp.shared_expert.gate_proj.weight", {32, 32}},
                {"mlp.shared_expert.up_proj.weight", {32, 32}},
                {"mlp.shared_expert.down_proj.weight", {32, 32}}})};
}

}  // namespace

const Target kSafetensors{"safetensors", run, seeds};

}  // namespace diemux::fuzz
