#pragma once

// What the cache holds. Root must call none of this: the cache's owner could plant a link.

#include <cstdint>
#include <string>
#include <vector>

#include "model/gguf/folder.h"
#include "model/hub/name.h"

namespace diemux::hub {

struct CachedModel {
  std::string name;  // The shortest that pull() would find it by.
  std::string path;
  std::uint64_t bytes = 0;  // With its other shards.
};

// Leaves out what is unfinished or unreadable.
std::vector<CachedModel> list_cached(const gguf::Folder& cache);

// Deletes the model's files and every name for them; and, with a repository's last model, its
// heads, old versions and unfinished downloads. Returns the bytes freed. Throws Error.
std::uint64_t remove_cached(const ModelName& name, const gguf::Folder& cache);

}  // namespace diemux::hub
