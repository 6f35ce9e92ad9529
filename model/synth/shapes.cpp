#include <algorithm>
#include <map>
#include <stdexcept>

#include "model/synth/parts.h"
#include "model/synth/synth.h"

namespace diemux::synth {
namespace {

using layout::Shape;
using Shapes = std::map<std::string, Shape>;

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

// A real shape, cut down like tiny().
Shape shrunk(Shape shape, std::uint32_t layers) {
  shape.width = 256;
  shape.vocabulary = 512;
  shape.context = 4096;
  shape.heads = 4;
  shape.kv_heads = std::min(shape.kv_heads, 2U);
  shape.windows.kv_heads = std::min(shape.windows.kv_heads, 2U);
  shape.windows.size = std::min(shape.windows.size, 40U);
  shape.delta_net.key_heads = std::min(shape.delta_net.key_heads, 2U);
  shape.delta_net.value_heads = std::min(shape.delta_net.value_heads, 4U);
  shape.latent.query_rank = std::min(shape.latent.query_rank, 256U);
  shape.ffn_width = std::min(shape.ffn_width, 512U);
  layout::Experts& experts = shape.experts;
  experts.count = std::min(experts.count, 12U);
  experts.used = std::min(experts.used, 3U);
  experts.width = std::min(experts.width, 256U);
  experts.shared_width = std::min(experts.shared_width, 256U);
  set_layers(shape, layers);
  return shape;
}

void add_llamas(Shapes& shapes) {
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
  shapes["ministral3-8b"] = {.architecture = "mistral3",
                             .layers = 34,
                             .width = 4096,
                             .vocabulary = 131072,
                             .context = 262144,
                             .heads = 32,
                             .kv_heads = 8,
                             .head_size = 128,
                             .ffn_width = 14336,
                             .norm_epsilon = 1e-5F,
                             .rope_base = 1e6,
                             .rope_scaling = {.type = "yarn",
                                              .factor = 16,
                                              .original_context = 16384,
                                              .log_multiplier = 1,
                                              .temperature = 0.1F}};
}

void add_qwens(Shapes& shapes) {
  shapes["qwen3next-80b-a3b"] = {
      .architecture = "qwen3next",
      .layers = 48,
      .width = 2048,
      .vocabulary = 151936,
      .context = 262144,
      .heads = 16,
      .kv_heads = 2,
      .head_size = 256,
      .rope_base = 1e7,
      .rope_size = 64,
      .experts = {.count = 512, .used = 10, .width = 512, .shared_width = 512},
      .delta_net = {.attention_interval = 4, .key_heads = 16, .value_heads = 32}};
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
}

// Every `period`th layer has no window, and larger heads.
Shape gemma4(Shape shape, std::uint32_t period) {
  shape.architecture = "gemma4";
  shape.vocabulary = 262144;
  shape.head_size = 512;
  shape.rope_base = 1e6;
  shape.rope_factors = layout::factors_that_turn(0.25, shape.head_size);
  shape.windows.rope_base = 1e4;
  shape.windows.head_size = 256;
  shape.windows.pattern.assign(period, true);
  shape.windows.pattern.back() = false;
  shape.logit_cap = 30;
  shape.tied_head = true;
  return shape;
}

void add_gemmas(Shapes& shapes) {
  shapes["gemma3-27b"] = {.architecture = "gemma3",
                          .layers = 62,
                          .width = 5376,
                          .vocabulary = 262208,
                          .context = 131072,
                          .heads = 32,
                          .kv_heads = 16,
                          .head_size = 128,
                          .ffn_width = 21504,
                          .rope_base = 1e6,
                          .rope_scaling = {.type = "linear", .factor = 8},
                          .windows = {.size = 1024, .rope_base = 1e4},
                          .tied_head = true};
  shapes["gemma4-12b"] = gemma4({.layers = 48,
                                 .width = 3840,
                                 .context = 262144,
                                 .heads = 16,
                                 .kv_heads = 1,
                                 .ffn_width = 15360,
                                 .windows = {.size = 1024, .kv_heads = 8},
                                 .gemma4 = {.keys_are_values = true}},
                                6);
  shapes["gemma4-26b-a4b"] = gemma4({.layers = 30,
                                     .width = 2816,
                                     .context = 262144,
                                     .heads = 16,
                                     .kv_heads = 2,
                                     .ffn_width = 2112,
                                     .windows = {.size = 1024, .kv_heads = 8},
                                     .experts = {.count = 128, .used = 8, .width = 704},
                                     .gemma4 = {.keys_are_values = true}},
                                    6);
  shapes["gemma4-31b"] = gemma4({.layers = 60,
                                 .width = 5376,
                                 .context = 262144,
                                 .heads = 32,
                                 .kv_heads = 4,
                                 .ffn_width = 21504,
                                 .windows = {.size = 1024, .kv_heads = 16},
                                 .gemma4 = {.keys_are_values = true}},
                                6);
  shapes["gemma4-e2b"] =
      gemma4({.layers = 35,
              .width = 1536,
              .context = 131072,
              .heads = 8,
              .kv_heads = 1,
              .ffn_width = 6144,
              .windows = {.size = 512, .kv_heads = 1},
              .gemma4 = {.shared_kv_layers = 20, .doubles_ffn = true, .layer_input_width = 256}},
             5);
  shapes["gemma4-e4b"] = gemma4({.layers = 42,
                                 .width = 2560,
                                 .context = 131072,
                                 .heads = 8,
                                 .kv_heads = 2,
                                 .ffn_width = 10240,
                                 .windows = {.size = 512, .kv_heads = 2},
                                 .gemma4 = {.shared_kv_layers = 18, .layer_input_width = 256}},
                                6);
}

Shape gpt_oss(std::uint32_t layers, std::uint32_t experts) {
  return {.architecture = "gpt-oss",
          .layers = layers,
          .width = 2880,
          .vocabulary = 201088,
          .context = 131072,
          .heads = 64,
          .kv_heads = 8,
          .head_size = 64,
          .norm_epsilon = 1e-5F,
          .rope_base = 150000,
          .rope_scaling = {.type = "yarn",
                           .factor = 32,
                           .original_context = 4096,
                           .rounds_bounds = false},
          .windows = {.size = 128},
          .experts = {.count = experts, .used = 4, .width = 2880}};
}

void add_glms(Shapes& shapes) {
  shapes["glm4.5-air"] = {
      .architecture = "glm4moe",
      .layers = 46,
      .width = 4096,
      .vocabulary = 151552,
      .context = 131072,
      .heads = 96,
      .kv_heads = 8,
      .head_size = 128,
      .ffn_width = 10944,
      .norm_epsilon = 1e-5F,
      .rope_base = 1e6,
      .rope_size = 64,
      .experts = {.count = 128, .used = 8, .width = 1408, .shared_width = 1408, .dense_layers = 1},
      .qkv_biases = true};
  shapes["glm4.7-flash"] = {.architecture = "deepseek2",
                            .layers = 47,
                            .width = 2048,
                            .vocabulary = 154880,
                            .context = 202752,
                            .heads = 20,
                            .head_size = 256,
                            .ffn_width = 10240,
                            .norm_epsilon = 1e-5F,
                            .rope_base = 1e6,
                            .rope_size = 64,
                            .experts = {.count = 64,
                                        .used = 4,
                                        .width = 1536,
                                        .shared_width = 1536,
                                        .dense_layers = 1,
                                        .scale = 1.8F},
                            .latent = {.rank = 512, .query_rank = 768, .value_size = 256}};
}

Shapes all_shapes() {
  Shapes shapes;
  add_llamas(shapes);
  add_qwens(shapes);
  add_gemmas(shapes);
  add_glms(shapes);
  shapes["gpt-oss-20b"] = gpt_oss(24, 32);
  shapes["gpt-oss-120b"] = gpt_oss(36, 128);
  shapes["tiny-deepseek2"] = shrunk(shapes.at("glm4.7-flash"), 4);
  shapes["tiny-gemma3"] = shrunk(shapes.at("gemma3-27b"), 6);
  shapes["tiny-gemma4"] = shrunk(shapes.at("gemma4-12b"), 6);
  shapes["tiny-gemma4-e"] = shrunk(shapes.at("gemma4-e2b"), 10);
  shapes["tiny-gemma4-moe"] = shrunk(shapes.at("gemma4-26b-a4b"), 6);
  shapes["tiny-glm4moe"] = shrunk(shapes.at("glm4.5-air"), 4);
  shapes["tiny-gpt-oss"] = shrunk(shapes.at("gpt-oss-20b"), 4);
  shapes["tiny-mistral3"] = shrunk(shapes.at("ministral3-8b"), 4);
  shapes["tiny-qwen3next"] = shrunk(shapes.at("qwen3next-80b-a3b"), 4);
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

void set_layers(Shape& shape, std::uint32_t layers) {
  // A whole period keeps its own keys, so that the layers which share find some of either kind.
  const auto period = static_cast<std::uint32_t>(shape.windows.pattern.size());
  shape.gemma4.shared_kv_layers =
      std::min(shape.gemma4.shared_kv_layers, layers - std::min(layers, period));
  shape.layers = layers;
}

layout::Shape find_shape(const std::string& name) {
  const Shapes shapes = all_shapes();
  if (!shapes.contains(name)) throw std::invalid_argument("there is no shape named " + name);
  return shapes.at(name);
}

}  // namespace diemux::synth
