#pragma once

// What clients are told about a model when they list them.

#include <cstdint>
#include <ctime>
#include <string>

#include "daemon/service/language.h"
#include "model/arch/model.h"

namespace diemux::service {

// What only its file can say.
struct Description {
  std::string architecture;
  std::string weight_type;  // That of most of its bytes.
  std::uint64_t parameters = 0;
  std::uint64_t weight_bytes = 0;
  std::uint64_t fingerprint = 0;
  std::uint32_t width = 0;
  arch::Pooling pooling = arch::Pooling::kNone;
  bool is_bidirectional = false;
  bool calls_tools = false;
  bool reasons = false;
  bool fills_in = false;
};

Description describe(const arch::Model& model, const Language& language);

struct Card {
  std::string name;
  std::time_t created = 0;
  bool is_resident = false;
  // These two are empty for a model that has not been loaded yet.
  std::uint32_t context = 0;
  Description description;
};

}  // namespace diemux::service
