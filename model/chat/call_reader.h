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
    // These two are for Qwen's XML and GLM's form, whose values have no quotes around them.
    bool has_slip = false;  // As against a good call, or prose that only mentions a tag.
    bool quotes_tags = false;
  };

  virtual ~CallReader() = default;

  // `text` starts with the call, and has grown since the last time. Gives nothing while more text
  // could change the verdict, which therefore does not depend on how the text was divided.
  virtual std::optional<Verdict> read(std::string_view text, bool has_ended) = 0;
};

enum class Start { kNo, kUnsure, kYes };

struct Place {
  bool is_at_line_start;
  bool is_after_broken_call;  // Whose rest could look like a call that lacks its opening tag.
};

// Whether a reader should be given this text, which is not empty. For forms with a call_opener().
Start call_start(const ReplyFormat& format, std::string_view text, Place place, bool has_ended);

// In a call that is otherwise right, an unknown tool is left for the client to report to the model.
bool can_be_called(const ReplyFormat& format, std::string_view name, bool is_well_formed);

// The format must outlive these. The first chooses among the others.
std::unique_ptr<CallReader> make_reader(const ReplyFormat& format);
std::unique_ptr<CallReader> make_glm_reader(const ReplyFormat& format);
std::unique_ptr<CallReader> make_gemma_reader(const ReplyFormat& format);
std::unique_ptr<CallReader> make_mistral_reader(const ReplyFormat& format);
std::unique_ptr<CallReader> make_xml_reader(const ReplyFormat& format);
std::unique_ptr<CallReader> make_json_reader(const ReplyFormat& format);

}  // namespace diemux::chat
