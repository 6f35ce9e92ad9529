#pragma once

#include <algorithm>
#include <string_view>

#include "model/chat/marks.h"
#include "model/chat/reply_parser.h"

namespace diemux::chat {

// Takes the piece from the text. A mark arrives as its control token.
inline Reply feed_piece(ReplyParser& parser, std::string_view& text, std::size_t piece_bytes) {
  const std::string_view mark = mark_at(text);
  const std::string_view piece =
      mark.empty() ? text.substr(0, std::min(piece_bytes, text.find(kMarkByte, 1))) : mark;
  text.remove_prefix(piece.size());
  return mark.empty() ? parser.feed(piece) : parser.feed_control(spelling_of(mark));
}

inline Reply parse_in_pieces(std::string_view text, const ReplyFormat& format,
                             std::size_t piece_bytes, const std::vector<std::string>& stops = {}) {
  ReplyParser parser(format, stops);
  Reply reply;
  while (!text.empty()) reply.append(feed_piece(parser, text, piece_bytes));
  reply.append(parser.finish());
  return reply;
}

}  // namespace diemux::chat
