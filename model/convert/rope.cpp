#include "model/convert/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace diemux::convert {
namespace {

using layout::Shape;

// Long wavelengths are slowed by the whole factor, short ones not at all, and those between in
// part.
std::vector<float> llama3_factors(const Json& rope, const Shape& shape) {
  const double factor = positive(rope["factor"]);
  const double low = positive(rope["low_freq_factor"]);
  const double high = positive(rope["high_freq_factor"]);
  if (high <= low) rope["high_freq_factor"].refuse("it should be above low_freq_factor");
  const double trained = positive(rope["original_max_position_embeddings"]);
  std::vector<float> factors;
  for (std::uint32_t i = 0; i < shape.head_size; i += 2) {
    const double frequency =
        std::pow(double{shape.rope_base}, -static_cast<double>(i) / shape.head_size);
    const double turns = trained * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    factors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return factors;
}

layout::RopeScaling read_yarn(const Json& rope, const Shape& shape) {
  layout::RopeScaling yarn{.type = "yarn", .factor = positive(rope["factor"])};
  if (yarn.factor < 1) rope["factor"].refuse("it should be 1 or more");
  const Json trained = rope["original_max_position_embeddings"];
  yarn.original_context = trained ? trained.integer(1, INT32_MAX) : shape.context;
  if (rope["beta_fast"]) yarn.beta_fast = positive(rope["beta_fast"]);
  if (rope["beta_slow"]) yarn.beta_slow = positive(rope["beta_slow"]);
  // A gpt-oss file that does not say is taken not to round, as the published models.
  if (rope["truncate"] || shape.architecture == "gpt-oss")
    yarn.rounds_bounds = rope["truncate"].flag_or(true);
  if (rope["attention_factor"]) rope["attention_factor"].refuse("only YaRN's own is supported");
  if (const Json multiplier = rope["mscale_all_dim"]; multiplier.number_or(0) != 0) {
    if (shape.architecture != "mistral3") multiplier.refuse("this architecture has none");
    if (rope["mscale"].number_or(0) != 1) rope["mscale"].refuse("only 1 is supported");
    yarn.log_multiplier = positive(multiplier);
  }
  if (shape.architecture == "mistral3" && rope["llama_4_scaling_beta"].number_or(0) != 0)
    yarn.temperature = positive(rope["llama_4_scaling_beta"]);
  return yarn;
}

void read_scaling(const Json& rope, Shape& shape) {
  const Json type = rope["rope_type"].otherwise(rope["type"]);
  const std::string name = type.string_or("default");
  if (shape.architecture == "gemma4") {
    if (name != "proportional") type.refuse("only proportional is supported");
    require_if_present(rope["factor"], "1");
    shape.rope_factors =
        layout::factors_that_turn(rope["partial_rotary_factor"].number_or(1), shape.head_size);
  } else if (name == "llama3" && shape.architecture == "llama") {
    shape.rope_factors = llama3_factors(rope, shape);
  } else if (name == "linear") {
    shape.rope_scaling = {.type = name, .factor = positive(rope["factor"])};
  } else if (name == "yarn") {
    shape.rope_scaling = read_yarn(rope, shape);
  } else if (name != "default") {
    type.refuse("that rope scaling is not supported");
  }
  if (name != "yarn") require_if_present(rope["llama_4_scaling_beta"], "0");
}

// Gemma has one rope for the layers with a window, and one for the others.
void read_two_ropes(const Fields& text, Shape& shape) {
  const Json global = text["rope_parameters"]["full_attention"];
  const Json local = text["rope_parameters"]["sliding_attention"];
  shape.rope_base = positive(global["rope_theta"].otherwise(text["rope_theta"]));
  shape.windows.rope_base = positive(local["rope_theta"].otherwise(text["rope_local_base_freq"]));
  require_if_present(local["rope_type"], R"("default")");
  require_if_present(local["partial_rotary_factor"], "1");
  if (shape.architecture == "gemma3") require_if_present(global["partial_rotary_factor"], "1");
  read_scaling(text["rope_scaling"].otherwise(global), shape);
}

std::vector<std::int32_t> read_sections(const Json& given) {
  if (!given) return {11, 11, 10, 0};
  std::vector<std::int32_t> sections;
  for (const Json& section : given.items())
    sections.push_back(static_cast<std::int32_t>(section.integer(0, kMaxCount)));
  sections.resize(4);
  return sections;
}

void read_one_rope(const Fields& text, Shape& shape) {
  // Before transformers 5 the field was rope_scaling, and the base lay outside it.
  const Json rope = text["rope_scaling"].otherwise(text["rope_parameters"]);
  const auto setting = [&](const char* key) {
    return rope[key].otherwise(text["rope_parameters"][key]).otherwise(text[key]);
  };
  if (const Json base = setting("rope_theta")) shape.rope_base = positive(base);

  const Json part = setting("partial_rotary_factor");
  if (shape.has_delta_net() || shape.architecture == "glm4moe") {
    shape.rope_size =
        static_cast<std::uint32_t>(shape.head_size * std::clamp(part.number(), 0.0, 1.0));
  } else if (part.number_or(1) != 1) {
    part.refuse("this architecture rotates whole heads");
  }
  if (shape.architecture.starts_with("qwen35"))
    shape.rope_sections = read_sections(rope["mrope_section"]);
  read_scaling(rope, shape);
}

}  // namespace

void read_rope(const Fields& text, Shape& shape) {
  shape.rope_size = shape.latent.rank == 0 ? shape.head_size : count_of(text["qk_rope_head_dim"]);
  if (shape.is_gemma()) {
    read_two_ropes(text, shape);
  } else {
    read_one_rope(text, shape);
  }
  if (shape.rope_size == 0 || shape.rope_size % 2 != 0)
    text["head_dim"].refuse("rope needs an even number of dimensions");
}

}  // namespace diemux::convert
