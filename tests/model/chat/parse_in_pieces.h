#pragma once

#include <algorithm>
#include <string_view>

#include "model/chat/marks.h"
#include "model/chat/reply_parser.h"

namespace diemux::chat {

// Each mark in the text arrives as its control token.
inline Reply parse_in_pieces(std::string_view text, const ReplyFormat& format,
                             std::size_t piece_bytes, const std::vector<std::string>& stops = {}) {
  ReplyParser parser(format, stops);
  Reply reply;
  while (!text.empty()) {
    const std::string_view mark = mark_at(text);
    const std::string_view piece =
        mark.empty() ? text.substr(0, std::min(piece_bytes, text.find(kMarkByte, 1))) : mark;
    reply.append(mark.empty() ? parser.feed(piece) : parser.feed_control(spelling_of(mark)));
    text.remove_prefix(piece.size());
  }
  reply.append(parser.finish());
  return reply;
}

}  // namespace diemux::chat
