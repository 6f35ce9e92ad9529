#pragma once

#include <string>

#include "model/gguf/folder.h"
#include "model/hub/cache.h"
#include "model/hub/name.h"
#include "model/hub/progress.h"

namespace diemux::hub {

struct PullOptions {
  std::string endpoint = "https://huggingface.co";
  std::string token;
  bool update = false;  // Asks the hub for a newer version even if the model is cached.
  OnProgress on_progress;

  // Reads HF_ENDPOINT and HF_TOKEN, and shows progress on stderr.
  static PullOptions from_environment();
};

// Returns the path of the model's GGUF file, or of its first shard, after downloading and
// converting it if need be. A cached model needs no network. It parses what the hub sends, so root
// must not call it.
std::string pull(const ModelName& name, const gguf::Folder& cache, const PullOptions& options);

// The GGUF path for any --model argument: a path stays as it is, and a hub name is pulled.
std::string resolve_model(const std::string& model, const gguf::Folder& cache,
                          const PullOptions& options);

}  // namespace diemux::hub
