#pragma once

// Collects the parts of a reply as they are told apart, and deals with white space and stop
// strings.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/chat/reply_parser.h"
#include "model/chat/stop_filter.h"

namespace diemux::chat {

class ReplyWriter {
 public:
  explicit ReplyWriter(std::vector<std::string> stop_strings);

  // Marks in the text are spelled out.
  void add_reasoning(std::string_view text);
  // White space need only wait if it may turn out to precede a call.
  void add_content(std::string_view text, bool may_precede_call);
  void add_call(ToolCall call);
  // In content. It has no text, but may be part of a stop string.
  void add_control(std::string_view spelling);
  void drop_space_before_content() { content_.drop_leading(); }
  void finish();

  bool has_reasoning() const { return reasoning_.has_text(); }
  bool has_content() const { return content_.has_text(); }
  bool looks_for(std::string_view control) const { return stops_.looks_for(control); }
  bool stopped() const { return stops_.stopped(); }
  // What has become certain since the last time.
  Reply take() { return std::exchange(reply_, {}); }

 private:
  // Holds white space back until text follows it.
  class Spacing {
   public:
    std::string pass(std::string_view text);
    std::string release() { return !has_text_ && drops_leading_ ? "" : std::exchange(held_, {}); }
    void drop_leading() { drops_leading_ = true; }
    bool has_text() const { return has_text_; }

   private:
    std::string held_;
    bool has_text_ = false;
    bool drops_leading_ = false;
  };

  StopFilter stops_;
  Spacing reasoning_;
  Spacing content_;
  Reply reply_;
  bool made_call_ = false;
};

}  // namespace diemux::chat
