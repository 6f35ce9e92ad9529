#include <map>
#include <stdexcept>

#include "model/synth/parts.h"
#include "model/synth/synth.h"

namespace diemux::synth {
namespace {

using layout::Shape;

// Widths are multiples of 256, so that every type fits, and there are enough heads of each kind
// for a wrong pairing to show.
Shape tiny(const std::string& architecture) {
  Shape shape{.architecture = architecture,
              .layers = 4,
              .width = 256,
              .vocabulary = 512,
              .context = 4096,
              .heads = 4,
              .kv_heads = 2,
              .head_size = 64,
              .ffn_width = 512};
  if (architecture.starts_with("qwen3")) shape.head_size = 128;
  if (architecture.starts_with("qwen35")) {
    shape.head_size = 256;
    shape.rope_size = 64;
    shape.rope_sections = {11, 11, 10, 0};
    shape.delta_net = {.attention_interval = 4, .key_heads = 2, .value_heads = 4};
  }
  if (architecture.ends_with("moe")) {
    shape.ffn_width = 0;
    shape.experts = {.count = 12,
                     .used = 3,
                     .width = 256,
                     .shared_width = architecture == "qwen35moe" ? 256U : 0U};
  }
  return shape;
}

std::map<std::string, Shape> all_shapes() {
  std::map<std::string, Shape> shapes;
  shapes["llama2-7b"] = {.architecture = "llama",
                         .layers = 32,
                         .width = 4096,
                         .vocabulary = 32000,
                         .context = 4096,
                         .heads = 32,
                         .kv_heads = 32,
                         .head_size = 128,
                         .ffn_width = 11008,
                         .norm_epsilon = 1e-5F};
  shapes["llama3-70b"] = {.architecture = "llama",
                          .layers = 80,
                          .width = 8192,
                          .vocabulary = 128256,
                          .context = 8192,
                          .heads = 64,
                          .kv_heads = 8,
                          .head_size = 128,
                          .ffn_width = 28672,
                          .norm_epsilon = 1e-5F,
                          .rope_base = 500000};
  shapes["qwen35-27b"] = {
      .architecture = "qwen35",
      .layers = 64,
      .width = 5120,
      .vocabulary = 248320,
      .context = 262144,
      .heads = 24,
      .kv_heads = 4,
      .head_size = 256,
      .ffn_width = 17408,
      .rope_base = 1e7,
      .rope_size = 64,
      .rope_sections = {11, 11, 10, 0},
      .delta_net = {.attention_interval = 4, .key_heads = 16, .value_heads = 48}};
  shapes["qwen35-35b-a3b"] = {
      .architecture = "qwen35moe",
      .layers = 40,
      .width = 2048,
      .vocabulary = 248320,
      .context = 262144,
      .heads = 16,
      .kv_heads = 2,
      .head_size = 256,
      .rope_base = 1e7,
      .rope_size = 64,
      .rope_sections = {11, 11, 10, 0},
      .experts = {.count = 256, .used = 8, .width = 512, .shared_width = 512},
      .delta_net = {.attention_interval = 4, .key_heads = 16, .value_heads = 32}};
  for (const std::string name : {"llama", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"}) {
    shapes["tiny-" + name] = tiny(name);
  }
  return shapes;
}

}  // namespace

std::vector<std::string> shape_names() {
  std::vector<std::string> names;
  for (const auto& entry : all_shapes()) names.push_back(entry.first);
  return names;
}

layout::Shape find_shape(const std::string& name) {
  const std::map<std::string, Shape> shapes = all_shapes();
  if (!shapes.contains(name)) throw std::invalid_argument("there is no shape named " + name);
  return shapes.at(name);
}

}  // namespace diemux::synth
