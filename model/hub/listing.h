#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/hub/http.h"
#include "model/hub/progress.h"

namespace diemux::hub {

struct RemoteFile {
  std::string path;  // Within the repository. No part of it is empty or begins with a dot.
  std::uint64_t bytes = 0;
  // A large file's SHA-256, or a small one's Git object id. A hub hides it without access.
  std::string checksum;
  bool is_large = false;

  std::string name() const { return path.substr(path.rfind('/') + 1); }
};

// A repository's files at one revision.
struct Listing {
  std::string id;  // OWNER/REPO
  std::string revision;
  std::vector<RemoteFile> files;

  bool has(const std::string& path) const;
  // Throws if it is missing.
  const RemoteFile& file(const std::string& path) const;
};

// At the name's revision.
Listing list_repository(Http& http, const ModelName& name, const OnProgress& on_progress);

bool is_hex(const std::string& text, std::size_t digits);

}  // namespace diemux::hub
