#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace diemux::grammar {

enum class Rigor {
  kExact,       // Refuse a schema that cannot be enforced in full.
  kBestEffort,  // Enforce the part that can be.
};

// Rewrites a client's JSON schema so that xgrammar reads it as the standard does. Throws
// text::InputError, starting with `subject`.
nlohmann::ordered_json prepare_schema(const std::string& text, Rigor rigor,
                                      const std::string& subject);

}  // namespace diemux::grammar
