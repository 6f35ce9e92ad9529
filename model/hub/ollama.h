#pragma once

// Finds a model that ollama has already put on this machine's disk. Nothing is fetched.

#include <string>
#include <string_view>

#include "model/hub/name.h"

namespace diemux::hub {

inline constexpr std::string_view kOllamaPrefix = "ollama:";

inline bool is_ollama_name(std::string_view model) {
  return model.starts_with(kOllamaPrefix);
}

inline bool is_path(std::string_view model) {
  return !is_hub_name(model) && !is_ollama_name(model);
}

// The GGUF file of ollama:[[HOST/]OWNER/]NAME[:TAG]. Any other `model` is returned as it is.
// Throws hub::Error.
std::string local_path(const std::string& model);

}  // namespace diemux::hub
