#pragma once

// Reads one tool call while it arrives. A model's slips are put right where only one call can be
// meant. Anything else is text, since an agent would act on a damaged call.

#include <memory>
#include <optional>
#include <string_view>

#include "model/chat/reply_format.h"
#include "model/chat/reply_parser.h"

namespace diemux::chat {

class CallReader {
 public:
  struct Verdict {
    std::size_t size;  // Of the call; or of what is text, and holds the start of no other call.
    std::optional<ToolCall> call;
    // These two are for the XML form, whose values have no quotes around them.
    bool has_slip = false;  // As against a good call, or prose that only mentions a tag.
    bool quotes_tags = false;
  };

  virtual ~CallReader() = default;

  // `text` starts with the call, and has grown since the last time. Gives nothing while more text
  // could change the verdict, which therefore does not depend on how the text was divided.
  virtual std::optional<Verdict> read(std::string_view text, bool has_ended) = 0;
};

// The format must outlive these.
std::unique_ptr<CallReader> make_xml_reader(const ReplyFormat& format);
std::unique_ptr<CallReader> make_json_reader(const ReplyFormat& format);

}  // namespace diemux::chat
