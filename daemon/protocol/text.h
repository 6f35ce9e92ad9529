#pragma once

// Text in the fixed fields of records and of shared memory.

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace diemux::protocol {

// Cuts what does not fit.
template <std::size_t N>
void put_text(std::array<char, N>& field, std::string_view text) {
  field.fill('\0');
  text.copy(field.data(), N - 1);
}

template <std::size_t N>
std::string get_text(const std::array<char, N>& field) {
  return {field.begin(), std::find(field.begin(), field.end(), '\0')};
}

}  // namespace diemux::protocol
