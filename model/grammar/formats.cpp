#include "model/grammar/formats.h"

#include <fmt/core.h>

#include <map>
#include <mutex>

namespace diemux::grammar {
namespace {

// RFC 3339, with the months' lengths and the leap years.
std::string date() {
  const std::string by_four = "(0[48]|[2468][048]|[13579][26])";
  return R"((\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
         R"(|(\d\d)" +
         by_four + "|(00|" + by_four + ")00)-02-29)";
}

std::string time() {
  const std::string minutes = R"(([01]\d|2[0-3]):[0-5]\d)";
  return minutes + R"(:([0-5]\d|60)(\.\d+)?([Zz]|[+-])" + minutes + ")";
}

std::string duration() {
  const std::string clock = R"(T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S))";
  return R"(P((\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)()" + clock + ")?|" + clock + R"(|\d+W))";
}

std::string ipv4() {
  return fmt::format(R"(({0}\.){{3}}{0})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))");
}

// RFC 3986: eight groups, of which "::" stands for one or more, and an IPv4 address for two.
std::string ipv6() {
  const std::string group = "[0-9A-Fa-f]{1,4}";
  const std::string last_two = fmt::format("({0}:{0}|{1})", group, ipv4());
  std::string forms = fmt::format("({}:){{6}}{}", group, last_two);
  for (int after = 0; after <= 7; ++after) {
    forms += after == 7 ? "|::" : fmt::format("|(({0}:){{0,{1}}}{0})?::", group, 6 - after);
    if (after == 1) forms += group;
    if (after > 1) forms += fmt::format("({}:){{{}}}{}", group, after - 2, last_two);
  }
  return "(" + forms + ")";
}

std::string hostname() {
  return fmt::format(R"({0}(\.{0})*)", "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?");
}

std::string email() {
  return fmt::format(R"(({0}(\.{0})*|"([ !#-\[\]-~]|\\[ -~])*")@({1}|\[({2}|IPv6:{3})\]))",
                     R"([\w!#$%&'*+/=?^`{|}~-]+)", hostname(), ipv4(), ipv6());
}

// RFC 3986. `more` joins the characters that every part may hold.
std::string uri_char(std::string_view more) {
  return fmt::format(R"(([\w.~!$&'()*+,;={}-]|%[0-9A-Fa-f]{{2}}))", more);
}

// A relative reference's first segment holds no colon, which would end a scheme.
std::string uri_after_scheme(std::string_view first_segment) {
  const std::string authority =
      fmt::format(R"(({}*@)?(\[{}\]|{}*)(:\d*)?)", uri_char(":"), ipv6(), uri_char(""));
  return fmt::format(R"((//{0}(/{1}*)?|/({2}{1}*)?|{3}+(/{1}*)?)?(\?{4}*)?(#{4}*)?)", authority,
                     uri_char(":@/"), uri_char(":@"), uri_char(first_segment), uri_char(":@/?"));
}

// RFC 6570.
std::string uri_template() {
  return fmt::format(R"(([^\x00-\x20\x7f"%<>\\^`{{|}}]|{0}|\{{[+#./;?&=,!@|]?{1}(,{1})*\}})*)",
                     "%[0-9A-Fa-f]{2}",
                     R"((\w|%[0-9A-Fa-f]{2})(\.?(\w|%[0-9A-Fa-f]{2}))*(:[1-9]\d{0,3}|\*)?)");
}

std::map<std::string, std::string> all_formats() {
  const std::string uri = "[A-Za-z][A-Za-z0-9+.-]*:" + uri_after_scheme(":@");
  const std::string pointer = "(/([^~/]|~[01])*)*";
  return {{"date", date()},
          {"time", time()},
          {"date-time", date() + "[Tt]" + time()},
          {"duration", duration()},
          {"email", email()},
          {"hostname", hostname()},
          {"ipv4", ipv4()},
          {"ipv6", ipv6()},
          {"uuid", "[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"},
          {"uri", uri},
          {"uri-reference", uri + "|" + uri_after_scheme("@")},
          {"uri-template", uri_template()},
          {"json-pointer", pointer},
          {"relative-json-pointer", R"((0|[1-9]\d*)(#|)" + pointer + ")"}};
}

}  // namespace

SharedPattern pattern_of_format(const std::string& format) {
  static const std::map<std::string, std::string> kSources = all_formats();
  static std::mutex mutex;
  static std::map<std::string, SharedPattern> compiled;
  const auto source = kSources.find(format);
  if (source == kSources.end()) return nullptr;
  const std::lock_guard lock(mutex);
  SharedPattern& pattern = compiled[format];
  if (!pattern) {
    Allowance own;
    pattern = std::make_shared<Pattern>(
        parse_regex("^(" + source->second + ")$", Judges::kBoth, own).at(0), own);
  }
  return pattern;
}

}  // namespace diemux::grammar
