// A chat template's source, parsed and rendered.

#include "model/jinja/template.h"

#include "tests/fuzz/target.h"

namespace diemux::fuzz {
namespace {

using jinja::Value;

jinja::Variables variables() {
  const Value text(jinja::Text(" Héllo,\nwörld ", jinja::Origin::kClient));
  const Value list(jinja::List{Value(std::int64_t{3}), Value(1.5), Value(INT64_MIN), Value(true)});
  const Value dict(jinja::Dict{{Value(jinja::Text("a")), text}, {Value(jinja::Text("b")), list}});
  return {{"s", text}, {"l", list}, {"d", dict}, {"m", Value(jinja::List{dict, dict})}};
}

bool run(std::string_view input) {
  static const jinja::Variables kVariables = variables();
  try {
    // The shipped budget would let each endless loop take seconds.
    jinja::Template(input).render(kVariables, 0, {20'000, jinja::kMaxCpuSeconds});
    return true;
  } catch (const jinja::Error&) {
    return false;
  }
}

std::vector<std::string> seeds() {
  std::vector<std::string> sources{
      "a\n {%- if s is string and not x %}{# c #} {{- 1 -}} {% elif 0 %}{% else +%}{% endif %}",
      "{% for k, v in d | items if v %}{{ loop.index, loop.nextitem }}{% endfor %}",
      "{% for v in l %}{% break %}{% else %}{% endfor %}",
      "{% for i in range(5, 0, -2) %}{% continue %}{% endfor %}",
      "{% macro f(n, b=1) %}{{ f(n - b) if n }}{% endmacro %}{{ f(3, **{'b': 1}) }}",
      "{% set n = namespace(v=1) %}{% set n.v = [n.v] * 2 %}{% set t | trim %} a{% endset %}",
      "{% raw %}{{{% endraw %}",
      "{% filter upper %}{% generation %}a{% endgeneration %}{% endfilter %}"};
  for (const char* expression : {
           "1 + 2 * 3 / 4 // 5 % 6 ** 2, -l[2:][1], 1e3 < 2 <= 3, 'a' ~ none in s or 1 != 2",
           R"('\x41\u00e9\101\n' "b", (1,), {'a': [], 2: ()}, s[::-1], s[-2], d.b.0)",
           "m | tojson(indent=2, sort_keys=true, ensure_ascii=true), m | string, d | dictsort",
           "l | sort(reverse=true) | unique | join(','), l | max, l | min, l[:2] | sum, s | list",
           "m | map(attribute='b.1') | map('int') | select('odd') | first, m | rejectattr('a')",
           "s | indent(2, true) | title | replace('l', '') | reverse | length, '1.5' | float | abs",
           "s.split(), s.rsplit('l', 1), s.splitlines(), s.strip(' H'), s.replace('', '-', 3)",
           "s.find('w'), s.count('l'), s.startswith(('a', ' ')), s.removesuffix(' '), s.join(s)",
           "d.get('z', 1), d.values(), l.index(3), dict(d, c=x | default(1))",
           "strftime_now('%d %b')",
           "4 is divisibleby 2, l is sameas l, s is not in d, s.title(), s | capitalize | lower",
       }) {
    sources.push_back(std::string("{{ ") + expression + " }}");
  }
  return sources;
}

}  // namespace

const Target kTemplate{"template", run, seeds};

}  // namespace diemux::fuzz
