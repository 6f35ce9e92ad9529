// A GGUF file, as far as a die's program and a tokenizer.

#include <fstream>
#include <sstream>

#include "kernels/ops/step.h"
#include "model/arch/model.h"
#include "model/arch/recommended_sampling.h"
#include "model/gguf/builder.h"
#include "model/synth/parts.h"
#include "model/text/tokenizer.h"
#include "tests/fuzz/target.h"

namespace diemux::fuzz {
namespace {

void read_program(const arch::Model& model) {
  const kernels::Capacity capacity{.kv_pages = 1,
                                   .states = 1,
                                   .context = 1,
                                   .step_rows = kernels::kMaxSpans,
                                   .step_outputs = kernels::kMaxSpans};
  const arch::Stage stage = model.stage({0, model.facts().layers}, 0, 1, capacity);
  // What the model lets through, a die has to take.
  kernels::validate(stage.program);
  for (std::size_t id = 0; id < stage.program.tensors.size(); ++id) {
    const kernels::Tensor& tensor = stage.program.tensors[id];
    std::vector<std::byte> row(kernels::row_bytes(tensor.type, tensor.columns));
    stage.read_rows(static_cast<kernels::TensorId>(id), tensor.rows * tensor.experts - 1, 1, row);
  }
}

bool read_tokenizer(const gguf::File& file) {
  try {
    text::read_chat_template(file);
    const text::Tokenizer tokenizer(text::read_vocabulary(file));
    for (const text::Token token : tokenizer.encode_prompt("<s>a a<think>é")) {
      require(token < tokenizer.size(), "ids lie within the vocabulary");
    }
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

bool read_model(const std::string& path) {
  try {
    const auto file = std::make_shared<const gguf::File>(path);
    const bool has_tokenizer = read_tokenizer(*file);
    arch::recommended_sampling(file->metadata());
    read_program(arch::Model(file));
    return has_tokenizer;
  } catch (const gguf::Error&) {
    return false;
  }
}

bool run(std::string_view input) {
  const std::string path = write_scratch("m.gguf", input);
  if (read_model(path)) return true;
  append_zeros(path);
  return read_model(path);
}

std::string seed(const std::string& architecture) {
  layout::Shape shape = synth::find_shape("tiny-" + architecture);
  shape.layers = 2;
  shape.width = 64;
  shape.vocabulary = 5;
  if (shape.delta_net.attention_interval != 0) shape.delta_net.attention_interval = 2;
  gguf::Builder builder;
  builder.metadata = layout::metadata_of(shape);
  builder.metadata.set("general.sampling.top_k", 20);
  builder.metadata.set("tokenizer.chat_template", "");
  builder.metadata.set("tokenizer.ggml.model", "gpt2");
  builder.metadata.set("tokenizer.ggml.pre", "llama-bpe");
  builder.metadata.set("tokenizer.ggml.tokens",
                       std::vector<std::string>{"a", "Ġ", "Ġa", "<s>", "<think>"});
  builder.metadata.set("tokenizer.ggml.token_type", std::vector<std::int32_t>{1, 1, 1, 3, 4});
  builder.metadata.set("tokenizer.ggml.merges", std::vector<std::string>{"Ġ a"});
  builder.metadata.set("tokenizer.ggml.bos_token_id", 3U);
  for (const layout::Weight& weight : layout::weights_of(shape)) {
    builder.add({weight.name(), weight.shape,
                 weight.quantized ? kernels::QuantType::kQ4_0 : kernels::QuantType::kF32});
  }
  const std::string path = scratch_folder() / "seed.gguf";
  builder.save(path);
  std::ostringstream file;
  file << std::ifstream(path).rdbuf();
  const std::string bytes = file.str();
  return bytes.substr(0, bytes.find_last_not_of('\0') + 1);
}

std::vector<std::string> seeds() {
  return {seed("llama"), seed("qwen2"), seed("qwen3moe"), seed("qwen35moe")};
}

}  // namespace

const Target kGguf{"gguf", run, seeds};

}  // namespace diemux::fuzz
