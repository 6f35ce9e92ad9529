#include "daemon/cli/serve_warnings.h"

#include "daemon/service/language.h"
#include "model/hub/progress.h"

namespace diemux::cli {

// It builds what `serve` does, so the two cannot come to differ.
void warn_of_what_serve_refuses(const gguf::File& model) {
  try {
    const service::Language language(model, "");
    if (!language.chat) hub::warn_on_stderr("`serve` would refuse chats: " + language.why_no_chat);
  } catch (const std::runtime_error& error) {
    hub::warn_on_stderr(std::string("`serve` would refuse this model: ") + error.what());
  }
}

}  // namespace diemux::cli
