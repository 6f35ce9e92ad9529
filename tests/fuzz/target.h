#pragma once

// A parser under fuzzing, and what its harness needs.

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace diemux::fuzz {

struct Target {
  std::string_view name;
  // Whether the parser took the input. It catches only the errors that the parser documents, so any
  // other ends the process.
  bool (*run)(std::string_view input);
  // Inputs that it takes.
  std::vector<std::string> (*seeds)();
};

extern const Target kGguf, kSafetensors, kTemplate, kTokenizer, kToolCall, kRequest, kGrammar;
inline constexpr std::array kTargets = {&kGguf,     &kSafetensors, &kTemplate, &kTokenizer,
                                        &kToolCall, &kRequest,     &kGrammar};

// Aborts unless it holds.
void require(bool holds, const char* promise);

// An input of several parts has this between them.
inline constexpr char kSeparator = '\0';
std::string_view take_part(std::string_view& input);

// A folder that lasts as long as the process.
const std::filesystem::path& scratch_folder();
std::string write_scratch(const std::string& name, std::string_view bytes);
// Weights stay out of the inputs, so that every mutation lands in a header. This supplies them.
void append_zeros(const std::string& path);

}  // namespace diemux::fuzz
