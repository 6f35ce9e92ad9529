#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "model/gguf/file.h"
#include "model/gguf/folder.h"

namespace diemux::hub {

// A variable of the environment; empty if it is not set.
std::string environment(const char* name);

// DIEMUX_CACHE; else /var/cache/diemux for root; else diemux in the XDG cache folder.
std::string default_cache_path();

struct CacheOwner {
  uid_t uid;
  gid_t gid;
};

// Creates the cache if it is missing, and opens the part that this version of the layout uses.
// Root names the account that will do the downloading, and that part is handed over to it. Nothing
// is parsed. The result works after privileges are dropped, and in another process if its
// descriptor and path are passed there. The saved token is read too, while its file can still be.
gguf::Folder open_cache(const std::string& path, std::optional<CacheOwner> owner = std::nullopt);

// Opens a path that pull() returned. Never call it as root: the cache's owner could plant a link.
gguf::File open_cached(const gguf::Folder& cache, const std::string& path);

}  // namespace diemux::hub
