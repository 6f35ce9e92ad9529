#include "model/grammar/references.h"

#include <fmt/core.h>

#include <charconv>
#include <nlohmann/json.hpp>

namespace diemux::grammar {
namespace {

using Json = json::Value;

constexpr std::size_t kBytesOfEntry = 96;  // Of a map, roughly.

// Empty if it has none.
std::string text_member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char* digits = text.data() + i + 1;
    unsigned char byte = text[i];
    if (byte == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

References::References(const Json& root, Allowance& allowance) : root_(&root) {
  survey(root, root_, allowance);
}

void References::survey(const Json& value, Schema resource, Allowance& allowance) {
  if (!value.is_structured()) return;
  allowance.spend(1);
  // Before draft 2019-09, an $id of "#name" did what an anchor does.
  const std::string id = text_member(value, "$id");
  const bool is_anchor = id.starts_with('#');
  if (!id.empty() && !is_anchor) resource = &value;
  for (const std::string& name : {is_anchor ? id.substr(1) : "", text_member(value, "$anchor"),
                                  text_member(value, "$dynamicAnchor")}) {
    if (name.empty()) continue;
    allowance.spend(kBytesOfEntry + name.size());
    anchors_.emplace(std::pair(resource, name), &value);
  }
  if (resource != root_ && value.is_object()) {
    allowance.spend(kBytesOfEntry);
    inner_resources_.emplace(&value, resource);
  }
  for (const Json& member : value) survey(member, resource, allowance);
}

References::Schema References::find(Schema resource, const std::string& fragment) const {
  if (!fragment.empty() && fragment[0] != '/') {
    const auto anchor = anchors_.find({resource, fragment});
    return anchor != anchors_.end() ? anchor->second : nullptr;
  }
  try {
    return &resource->at(Json::json_pointer(fragment));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

References::Schema References::target(const Json& holder, const std::string& reference) const {
  const auto inner = inner_resources_.find(&holder);
  // Some generators give subschemas an $id, and still write their paths from the root.
  for (const Schema resource : {inner != inner_resources_.end() ? inner->second : root_, root_}) {
    if (!reference.starts_with('#')) break;
    if (const Schema found = find(resource, percent_decoded(reference.substr(1)))) return found;
  }
  throw Unenforceable(fmt::format("'{}' names no part of this schema", reference.substr(0, 200)));
}

}  // namespace diemux::grammar
