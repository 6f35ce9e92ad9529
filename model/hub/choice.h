#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/hub/listing.h"

namespace diemux::hub {

// What to fetch for a QUANT.
struct Choice {
  std::vector<RemoteFile> shards;  // Empty if the repository's safetensors are to be converted.
  std::string quant;               // The one asked for, or the default that was found, if any.
};

// Throws, listing what there is, if nothing matches or several files do.
Choice choose(const Listing& listing, const std::string& quant);

// The file with an MTP head alone that best suits the chosen model, judged by names and sizes.
std::optional<RemoteFile> choose_head(const Listing& listing, const Choice& model);

}  // namespace diemux::hub
