#include "model/synth/parts.h"

namespace diemux::synth {
namespace {

constexpr std::int32_t kNormalToken = 1;
constexpr std::int32_t kControlToken = 3;

constexpr const char* kChatTemplate =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

// Byte-level BPE spells each invisible byte as the next free character from U+0100.
std::vector<std::string> byte_tokens() {
  std::vector<std::string> tokens;
  int next_free = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    const int code = visible ? byte : next_free++;
    tokens.push_back(code < 0x80 ? std::string{static_cast<char>(code)}
                                 : std::string{static_cast<char>(0xC0 | code >> 6),
                                               static_cast<char>(0x80 | (code & 63))});
  }
  return tokens;
}

}  // namespace

void add_tokenizer(gguf::Metadata& metadata, std::uint32_t size) {
  std::vector<std::string> tokens = byte_tokens();
  std::vector<std::string> merges;
  const std::vector<std::string> controls{"<|endoftext|>", "<|im_start|>", "<|im_end|>"};
  const std::uint32_t first_control = size - controls.size();
  // Words of a space and some letters, shortest first, each one letter more than an earlier one.
  for (std::size_t stem = ' '; tokens.size() < first_control; stem = stem == ' ' ? 256 : stem + 1) {
    for (char letter = 'a'; letter <= 'z' && tokens.size() < first_control; ++letter) {
      merges.push_back(tokens[stem] + ' ' + letter);
      tokens.push_back(tokens[stem] + letter);
    }
  }
  std::vector<std::int32_t> types(first_control, kNormalToken);
  types.resize(size, kControlToken);
  tokens.insert(tokens.end(), controls.begin(), controls.end());

  metadata.set("tokenizer.ggml.model", "gpt2");
  metadata.set("tokenizer.ggml.pre", "gpt-2");
  metadata.set("tokenizer.ggml.tokens", std::move(tokens));
  metadata.set("tokenizer.ggml.token_type", std::move(types));
  metadata.set("tokenizer.ggml.merges", std::move(merges));
  metadata.set("tokenizer.ggml.bos_token_id", first_control);
  metadata.set("tokenizer.ggml.eos_token_id", size - 1);
  metadata.set("tokenizer.ggml.add_bos_token", false);
  metadata.set("tokenizer.chat_template", kChatTemplate);
}

}  // namespace diemux::synth
