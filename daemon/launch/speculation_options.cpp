#include "daemon/launch/speculation_options.h"

#include <fmt/format.h>

#include <algorithm>

namespace diemux::launch {
namespace {

bool takes_draft(const std::string& mode) {
  return mode != "off" && mode != "lookup";
}

}  // namespace

std::vector<std::string> speculation_modes() {
  return {"auto", "off", "lookup", "mtp", "draft"};
}

void check_speculation(const ModelOptions& options) {
  const std::string& mode = options.speculate;
  const std::vector<std::string> modes = speculation_modes();
  if (std::ranges::find(modes, mode) == modes.end()) {
    throw SettingError("speculate", fmt::format("must be one of {}", fmt::join(modes, ", ")));
  }
  if (mode == "draft" && options.draft.empty()) {
    throw SettingError("draft", "must name a small model when speculate is draft");
  }
  if (!options.draft.empty() && !takes_draft(mode)) {
    throw SettingError("draft", "has no use when speculate is " + mode);
  }
  if (!options.draft_tokens) return;
  if (*options.draft_tokens == 0 || *options.draft_tokens > kMaxDraftTokens) {
    throw SettingError("draft_tokens", fmt::format("must be from 1 to {}", kMaxDraftTokens));
  }
  if (mode == "off") throw SettingError("draft_tokens", "has no use when speculate is off");
}

bool asks_for_speculation(const ModelOptions& options) {
  return (options.speculate != "auto" && options.speculate != "off") || !options.draft.empty() ||
         options.draft_tokens;
}

void change_speculation(ModelOptions& options, const std::string& mode) {
  options.speculate = mode;
  if (!takes_draft(mode)) options.draft.clear();
  if (mode == "off") options.draft_tokens.reset();
}

}  // namespace diemux::launch
