#pragma once

#include <optional>
#include <string>

#include "model/gguf/folder.h"
#include "model/hub/cache.h"
#include "model/hub/name.h"
#include "model/hub/progress.h"

namespace diemux::hub {

struct PullOptions {
  std::string endpoint = "https://huggingface.co";
  std::string token;
  bool update = false;      // Asks the hub for a newer version even if the model is cached.
  bool is_offline = false;  // The hub is never asked.
  OnProgress on_progress;
  OnWarning on_warning;

  // Reads huggingface_hub's variables and saved token, and shows progress and warnings on stderr.
  static PullOptions from_environment();
};

// Returns the path of the model's GGUF file, or of its first shard, after downloading and
// converting it if need be. A cached model needs no network. It parses what the hub sends, so root
// must not call it. A model that could use the repository's separate MTP head gets that too.
std::string pull(const ModelName& name, const gguf::Folder& cache, const PullOptions& options);

// The path of the separate MTP head that was pulled with this model, for open_cached(). It needs no
// network, and writes nothing.
std::optional<std::string> cached_head(const ModelName& name, const gguf::Folder& cache);

// The GGUF path for any --model argument: a path stays as it is, and a hub name is pulled.
std::string resolve_model(const std::string& model, const gguf::Folder& cache,
                          const PullOptions& options);

}  // namespace diemux::hub
