#pragma once

// Whether and as whom to ask the hub, from the places where huggingface_hub looks.

#include <string>

namespace diemux::hub {

// From the environment, or else the file that `hf auth login` saved. Empty if there is none. The
// first call reads that file, so it must come before privileges are dropped.
std::string find_token();

bool is_offline();

}  // namespace diemux::hub
