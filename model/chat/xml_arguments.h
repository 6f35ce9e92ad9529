#pragma once

// Gives the values of a call in Qwen's XML or GLM's form their JSON types, which only the tool's
// schema can tell.

#include <optional>
#include <span>
#include <string>

#include "model/chat/reply_format.h"

namespace diemux::chat {

struct XmlParameter {
  std::string key;
  std::string text;
  // The value before it was not closed, so its tag may be part of that value.
  bool must_be_listed = false;
};

// A JSON object. None if a key has two values, or if the call cannot be what was meant.
std::optional<std::string> xml_arguments(const ReplyFormat& format, const std::string& tool,
                                         std::span<const XmlParameter> parameters);

}  // namespace diemux::chat
