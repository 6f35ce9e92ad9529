#pragma once

// Replies and errors in the form that Ollama's clients read.

#include <memory>
#include <string>

#include "daemon/api/dialect.h"

namespace diemux::api::ollama {

enum class Route { kChat, kGenerate };

std::unique_ptr<Printer> make_printer(Route route, bool stream);

// The answer to a request without a prompt, which only asks for the model to be there.
http::Response loaded(Route route, const std::string& model);

http::Response refusal(const Error& error);

}  // namespace diemux::api::ollama
