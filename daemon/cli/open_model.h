#pragma once

// Opens models for a command that runs in one process, pulling them if need be. Root parses
// nothing, so a process that is root becomes the service account here, for good: call only one of
// these.

#include <memory>
#include <string>

#include "daemon/launch/options.h"
#include "model/gguf/file.h"
#include "model/gguf/folder.h"

namespace diemux::cli {

// Takes a --model argument.
gguf::File open_model(const std::string& model, bool update = false);

struct ModelFiles {
  std::shared_ptr<const gguf::File> model;
  std::shared_ptr<const gguf::File> head;   // The separate one that was pulled with it, or null.
  std::shared_ptr<const gguf::File> draft;  // Null without --draft.
};

// Throws launch::OptionError, before it opens anything, if check_speculation() does.
ModelFiles open_model_files(const launch::ModelOptions& options);

// OWNER/REPO stands for hf:OWNER/REPO, unless there is such a folder or file.
std::string with_hub_prefix(const std::string& model);

// Of the cache. Afterwards this process is not root.
gguf::Folder open_cache();

}  // namespace diemux::cli
