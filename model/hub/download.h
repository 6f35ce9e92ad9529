#pragma once

#include <vector>

#include "model/gguf/folder.h"
#include "model/hub/listing.h"

namespace diemux::hub {

// Fetches those of `files` that `folder` lacks. Each grows as NAME.part, which a later call
// resumes, and gets its name once its checksum is right. The caller holds the repository's lock.
void download(Http& http, const Listing& listing, const std::vector<RemoteFile>& files,
              const gguf::Folder& folder, const OnProgress& on_progress);

}  // namespace diemux::hub
