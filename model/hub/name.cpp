#include "model/hub/name.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "model/gguf/io.h"

namespace diemux::hub {

bool is_plain(std::string_view part) {
  constexpr std::size_t kMaxBytes = 160;
  return !part.empty() && part.size() <= kMaxBytes && part.front() != '.' &&
         std::all_of(part.begin(), part.end(), [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
         });
}

std::string upper_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return text;
}

ModelName parse_model_name(std::string_view model) {
  const std::string rest(is_hub_name(model) ? model.substr(3) : "");
  const std::size_t colon = rest.find(':');
  const std::string id = rest.substr(0, colon);
  const std::size_t slash = id.find('/');
  ModelName name{id.substr(0, slash), slash == std::string::npos ? "" : id.substr(slash + 1),
                 colon == std::string::npos ? "" : upper_case(rest.substr(colon + 1))};
  if (!is_plain(name.owner) || !is_plain(name.repo) ||
      (colon != std::string::npos && !is_plain(name.quant))) {
    throw Error(fmt::format(
        "{} is not of the form hf:OWNER/REPO[:QUANT], made of letters, digits, - _ and .",
        gguf::printable(model)));
  }
  return name;
}

}  // namespace diemux::hub
