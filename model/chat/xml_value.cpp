#include "model/chat/xml_value.h"

#include <utility>

#include "model/chat/markers.h"
#include "model/chat/scanning.h"

namespace diemux::chat {
namespace {

using Kind = Tag::Kind;

constexpr std::size_t kNone = std::string_view::npos;

Kind close_of(Kind open) {
  return open == Kind::kOpensCall       ? Kind::kClosesCall
         : open == Kind::kOpensFunction ? Kind::kClosesFunction
                                        : Kind::kClosesParameter;
}

bool is_followed_by_words(std::string_view text, const Tag& tag, const Tag& next) {
  return next.is(Kind::kText) && text.substr(tag.end, next.begin - tag.end).find('\n') == kNone;
}

// Whether `rest` starts with an opening tag of this element, as other XML writes it.
bool opens(std::string_view rest, std::string_view own_tag) {
  const std::string_view element = own_tag.substr(0, own_tag.size() - 1);
  return rest.starts_with(element) && rest.substr(element.size(), 1).find_first_of("> \n") == 0;
}

}  // namespace

std::optional<ValueEnd> ValueScanner::scan(std::string_view text, bool has_ended) {
  if (is_enforced_) return scan_enforced(text, has_ended);
  for (; (at_ = std::min(text.find('<', at_), text.size())) < text.size(); ++at_) {
    const Tag tag = tag_at(text, at_, has_ended);
    if (tag.is(Kind::kUnsure)) return std::nullopt;
    const Role role = tag.is(Kind::kText) ? Role::kQuoted : role_of(text, tag, has_ended);
    if (role == Role::kUnsure) return std::nullopt;
    if (role == Role::kDisorder) return ValueEnd{ValueEnd::Kind::kLost, at_, tag.end};
    if (role == Role::kQuoted) {
      quotes_tags_ = quotes_tags_ || !tag.is(Kind::kText);
      if (example_.empty()) note_mention(text.substr(at_));
    } else if (tag.is(Kind::kClosesParameter)) {
      using enum ValueEnd::Kind;
      return ValueEnd{stands_out(text, tag) ? kClosed : kClosedMidLine, at_, tag.end};
    } else {
      return ValueEnd{ValueEnd::Kind::kUnclosed, at_, at_};
    }
  }
  if (!has_ended) return std::nullopt;
  return ValueEnd{ValueEnd::Kind::kLost, at_, at_};
}

std::optional<ValueEnd> ValueScanner::scan_enforced(std::string_view text, bool has_ended) {
  for (; at_ < text.size(); ++at_) {
    const std::string_view so_far = text.substr(begin_, at_ + 1 - begin_);
    const std::string_view end = value_end_of(so_far, CallSyntax::kQwenXml);
    if (end.empty()) continue;
    // A line break at its start is taken off the value like any other.
    const std::size_t tag = at_ + 1 - trim_left(end).size();
    const bool has_close = trim_left(end).starts_with(kParameterClose);
    return ValueEnd{ValueEnd::Kind::kClosed, tag, tag + (has_close ? kParameterClose.size() : 0)};
  }
  if (!has_ended) return std::nullopt;
  return ValueEnd{ValueEnd::Kind::kLost, at_, at_};
}

// A model that puts a value on lines of its own puts its tags on theirs.
bool ValueScanner::stands_out(std::string_view text, const Tag& tag) const {
  return text[begin_] != '\n' || text[tag.begin - 1] == '\n';
}

ValueScanner::Role ValueScanner::role_of(std::string_view text, const Tag& tag, bool has_ended) {
  if (!example_.empty()) return role_in_example(text, tag);
  if (tag.is(Kind::kClosesParameter)) return role_of_parameter_close(text, tag, has_ended);
  if (tag.is(Kind::kClosesFunction) && open_functions_ > 0) {
    --open_functions_;
    return Role::kQuoted;
  }
  if (!stands_out(text, tag)) return Role::kQuoted;
  if (tag.is_close() || tag.is(Kind::kOpensParameter)) return Role::kMarkup;
  const Tag next = next_tag(text, tag.end, has_ended);
  if (next.is(Kind::kUnsure)) return Role::kUnsure;
  if (text[begin_] != '\n' || !is_followed_by_words(text, tag, next)) {
    example_.push_back(close_of(tag.kind));
  }
  return Role::kQuoted;
}

// A whole call in a value, as in a manual, belongs to the value.
ValueScanner::Role ValueScanner::role_in_example(std::string_view text, const Tag& tag) {
  if (tag.is(example_.back())) {
    example_.pop_back();
  } else if (stands_out(text, tag)) {
    if (tag.is_close()) return Role::kDisorder;
    example_.push_back(close_of(tag.kind));
  }
  return Role::kQuoted;
}

ValueScanner::Role ValueScanner::role_of_parameter_close(std::string_view text, const Tag& tag,
                                                         bool has_ended) {
  const Tag next = next_tag(text, tag.end, has_ended);
  if (next.is(Kind::kUnsure)) return Role::kUnsure;
  const bool is_mid_line = !stands_out(text, tag);
  const bool call_goes_on = !next.is(Kind::kText) && !next.is(Kind::kClosesParameter);
  if (is_mid_line && std::exchange(has_open_quotation_, false)) return Role::kQuoted;
  if (open_parameters_ > 0 && (is_mid_line || !call_goes_on)) {
    --open_parameters_;
    return Role::kQuoted;
  }
  const bool is_first = text[begin_] == '\n' && tag.begin == begin_ + 1;
  if ((is_mid_line || is_first) && is_followed_by_words(text, tag, next)) return Role::kQuoted;
  const bool has_own_close = next.is(Kind::kClosesParameter) && stands_out(text, next);
  return is_mid_line && has_own_close ? Role::kQuoted : Role::kMarkup;
}

void ValueScanner::note_mention(std::string_view rest) {
  has_open_quotation_ = has_open_quotation_ || rest.starts_with(kParameterOpen);
  open_parameters_ += opens(rest, kParameterOpen) ? 1 : 0;
  open_functions_ += opens(rest, kFunctionOpen) ? 1 : 0;
  quotes_tags_ = quotes_tags_ || open_parameters_ + open_functions_ > 0;
}

}  // namespace diemux::chat
