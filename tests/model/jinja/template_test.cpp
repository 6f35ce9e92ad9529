// What jinja2 cannot be the oracle for: origins and limits.

#include "model/jinja/template.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace diemux::jinja {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Renders with x set to the client's " a,b ". Shows the client's bytes as #.
std::string origins(const std::string& source) {
  const Text text = Template(source).render({{"x", Value(Text(" a,b ", Origin::kClient))}}, 0);
  std::string shown = text.bytes();
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text.origin(at) == Origin::kClient) shown[at] = '#';
  }
  return shown;
}

TEST(Origin, FollowsEachByte) {
  const std::pair<const char*, const char*> cases[] = {
      {"'<' + x ~ '>'", "<#####>"},
      {"('<' + x)[:3] ~ (x + '>')[::-1] ~ x[1]", "<##>######"},
      {"(' <' + x) | trim", "<####"},
      {"('<' + x + '>').split(',') | join('-')", "<##-##>"},
      {"('<' + x + '>').rsplit(',', 1)[1]", "##>"},
      {"x.split() | first", "###"},
      {"x.replace(',', '-') ~ 'pq' | replace('q', x)", "##-##p#####"},
      {"('p' + x) | upper ~ x | title", "P##########"},
      {"{x: ['p' + x, 1]} | tojson", R"({"#####": ["p#####", 1]})"},
      {"[x, 'p']", "['#####', 'p']"},
      {"x * 2 ~ x | list | join", "###############"},
      {"'p\nq' | indent(x)", "p\n#####q"},
      {"[1, 2] | tojson(separators=(x, x))", "[1#####2]"},
      {"strftime_now(x)", "#####"},
  };
  for (const auto& [expression, expected] : cases) {
    EXPECT_EQ(origins(std::string("{{ ") + expression + " }}"), expected) << expression;
  }
  EXPECT_EQ(
      origins("{% macro m(a) %}<{{ a }}>{% endmacro %}{% set y %}{{ m(x) }}{% endset %}{{ y }}"),
      "<#####>");
}

std::string repeated(const std::string& text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

// Applies `update` to a value again and again.
std::string growing(const std::string& start, const std::string& update) {
  return "{% set n = namespace(v=" + start + ") %}{% for i in range(999) %}{% set n.v = " + update +
         " %}{% endfor %}";
}

TEST(Limits, StopARunawayTemplate) {
  const std::pair<std::string, const char*> cases[] = {
      {"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
       "more than 20000000 steps"},
      {"{% for a in range(99999) %}" + std::string(999, 'a') + "{% endfor %}", "beyond 32 MiB"},
      {"{{ 'a' | map(" + repeated("'map', ", 99999) + "'upper') }}", "over 64 arguments"},
      {"{{ 'a'.strip('a' * 999) }}", "over 256 bytes"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests too deeply"},
      {growing("'a'", "n.v ~ n.v"), "grows beyond 32 MiB"},
      {growing("[]", "[n.v]"), "nests too deeply"},
      {growing("[]", "[n.v, n.v]"), "beyond 128 MiB"},
      {growing("2", "n.v * n.v"), "overflows"},
      {"{{ [1] * 9999999999 }}", "beyond 128 MiB"},
      {"{{ " + repeated("(", 9999) + repeated(")", 9999) + " }}", "nests too deeply"},
      {"{{ " + repeated("not ", 9999) + " }}", "nests too deeply"},
      {"{{ " + repeated("-", 9999) + "1 }}", "nests too deeply"},
      {"{{ 1" + repeated(" + 1", 9999) + " }}", "nests too deeply"},
      {repeated("{% if 1 %}", 9999), "nests too deeply"},
      {std::string(kMaxSourceBytes + 1, 'a'), "larger than 1 MiB"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { origins(each.first); }, ThrowsMessage<Error>(HasSubstr(each.second)))
        << each.first.substr(0, 80);
  }
}

std::string error_within(Budget budget, const std::string& source) {
  try {
    Template(source).render({{"big", Value(Text(std::string(1 << 16, 'a')))}}, 0, budget);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Limits, ChargeForEachCopyOfALongName) {
  const std::string name(1 << 16, 'a');
  const Budget budget(100'000, kMaxCpuSeconds);
  EXPECT_EQ(error_within(budget, "{% for i in range(999) %}{{ i['a'] }}{% endfor %}"), "");
  for (const std::string& body :
       {name, "i." + name, std::string("i[big]"), std::string("loop[big]")}) {
    EXPECT_THAT(
        error_within(budget, "{% for i in range(999) %}{% set v = " + body + " %}{% endfor %}"),
        HasSubstr("more than 100000 steps"));
  }
}

TEST(Limits, StopCheapStepsThatAreSlow) {
  EXPECT_THAT(error_within({SIZE_MAX, 0.01},
                           "{% for i in range(99999) %}{{ 'a'.rsplit(big) | length }}{% endfor %}"),
              HasSubstr("more than 0.01 s of CPU time"));
}

TEST(Errors, NameTheLineAndTheCause) {
  EXPECT_THAT([] { origins("a\n{{ y.z }}"); },
              ThrowsMessage<Error>(testing::AllOf(HasSubstr("line 2"), HasSubstr("'y'"))));
  EXPECT_THAT([] { origins("\n\n{% include 'a' %}"); },
              ThrowsMessage<Error>(HasSubstr("line 3: the tag 'include'")));
  EXPECT_THAT([] { origins("{{ raise_exception('No.') }}"); },
              ThrowsMessage<Rejection>(testing::StrEq("No.")));
}

}  // namespace
}  // namespace diemux::jinja
