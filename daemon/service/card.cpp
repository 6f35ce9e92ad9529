#include "daemon/service/card.h"

#include <algorithm>
#include <map>

#include "daemon/service/infill.h"

namespace diemux::service {
namespace {

std::string main_weight_type(const gguf::File& file) {
  std::map<std::string, std::uint64_t> bytes;
  for (const gguf::Tensor& tensor : file.tensors()) bytes[tensor.type_name] += tensor.bytes;
  const auto most = std::ranges::max_element(bytes, {}, [](const auto& sum) { return sum.second; });
  return most == bytes.end() ? "" : most->first;
}

bool reasons(const chat::ChatTemplate& chat) {
  try {
    const chat::Conversation probe{.messages = {{.content = "a"}}, .thinking = true};
    return chat.prompt(probe).reply_format.reasoning != chat::Reasoning::kNone;
  } catch (const text::InputError&) {
    return false;
  }
}

}  // namespace

Description describe(const arch::Model& model, const Language& language) {
  const std::optional<chat::ChatTemplate>& chat = language.chat;
  return {.architecture = model.facts().architecture,
          .weight_type = main_weight_type(model.file()),
          .parameters = model.facts().parameters,
          .weight_bytes = model.facts().weight_bytes,
          .fingerprint = model.fingerprint(),
          .width = model.facts().width,
          .pooling = model.facts().pooling,
          .is_bidirectional = model.facts().is_bidirectional,
          .calls_tools = chat && chat->call_syntax() != chat::CallSyntax::kNone,
          .reasons = chat && reasons(*chat),
          .fills_in = find_infill_markers(language.tokenizer).has_value()};
}

}  // namespace diemux::service
