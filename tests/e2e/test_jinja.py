"""The Jinja interpreter against jinja2."""

import datetime

from support.conversations import CONVERSATIONS, TOOLS, tool
from support.llama_cpp_source import llama_cpp_models
from support.text_probe import probe, published_templates, reference_render

NOW = 1_700_000_000
VARIABLES = {
    "s": "  Héllo, wörld\u00a0\u3000",
    "words": ["b", "A", "c", "a"],
    "numbers": [3, 1, 2],
    "people": [{"name": "Zoë", "age": 30}, {"name": "al", "age": 25, "pet": {"kind": "cat"}}],
    "d": {"b": 1, "A": [], "items": {}, "c": None},
    "awkward": ["it's", 'a "b"', "'\"\\", "\n\t\x00\x7f\x85é\u200b😀", True, None],
    "floats": [0.1, 1.0, -0.0, 1e15, 1e16, 1.5e300, 0.0001, 0.00001, 123456789.125],
}

# One to a line. Those that jinja2 refuses must be refused too.
EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 10, 2 ** -1, 7.5 // 2, -7.5 % 2, 1_000, 1e3
'a' ~ 1 ~ none ~ missing, 'ab' * 2, 2 * [1], 'a' * -1, [1] + [2], true + 1, -numbers[0] | abs
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 == true, 'a' != 'b', [1, 2] < [1, 3], 2 >= 2, (1,) == [1]
0 or '' or 'x', 1 and [] and 2, not 1 == 2, not missing, 1 if 0 else 2 if 0 else 3, 1 if 0
'ell' in 'hello', 1 not in numbers, 'b' in d, 1 in missing, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
'a' "b", '\x41\u00e9\101\'', (), (1,), {'a': {'b': 1}}, {1: 2, 1: 3}, '}}', '%}'
s[3], s[-3], s[2:7], s[::-1], s[-100:100:3], s[99], numbers[-1], numbers[5], numbers[2:0:-1], numbers.0
d.b, d['b'], d.nope, d['items'], d.c, d.c.x, d.items() | list, d.keys() | list, d.values() | list
d.get('b'), d.get('z'), d.get('z', 1), d.get('c', 1), people[1].pet.kind, {}['items'] is defined
awkward, floats, people, awkward | string
awkward | tojson, floats | tojson, awkward | tojson(ensure_ascii=true), {1: 2, none: (3,)} | tojson
d | tojson(indent=2), people | tojson(indent='\t'), d | tojson(indent=0), [] | tojson(indent=4)
d | tojson(sort_keys=true, separators=(',', ':'))
s | trim, s.strip(), s.lstrip(), s.rstrip(), s.strip(' H\u3000'), s | trim(' '), none | trim, 1 | trim
s.split(), s.split(none, 1), s.split('l'), s.split('l', 1), s.rsplit('l', 1), ''.split(), ''.split('a')
'aaa'.rsplit('aa'), 'a\r\nb\n\nc\u2028'.splitlines(), '-'.join(words), s.count('l'), s.find('w'), s.find('z')
s.replace('l', 'LL'), s.replace('l', '', 1), 'éb'.replace('', '-'), s | replace('ö', 1), 12 | replace(1, 3)
s.startswith('  H'), s.endswith(('x', '\u3000')), 'abc'.removeprefix('a'), 'abc'.removesuffix('bc')
s.upper(), s | lower, 'straße' | upper, 'éA b' | capitalize, "it's a-b".title(), "it's a-b (c" | title
s | length, d | count, missing | length, s | first, numbers | last, [] | first, 'é日' | list, d | list
words | sort, words | sort(reverse=true), words | sort(case_sensitive=true), people | sort(attribute='age')
d | dictsort, {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list, missing | items | list
words | unique | list, words | unique(case_sensitive=true) | list, numbers | reverse | list, s | reverse
numbers | min, words | max, people | max(attribute='age'), numbers | sum, people | sum(attribute='age')
numbers | join, numbers | join(', '), people | join('/', attribute='name'), numbers.index(1), words.count('a')
words | map('upper') | list, people | map(attribute='pet', default=0) | list, words | map('replace', 'a', 'x') | list
numbers | select('odd') | list, numbers | reject('gt', 1) | list, [0, 1, ''] | select | list, none | select | list
people | selectattr('pet') | list, people | rejectattr('name', 'in', ['al']) | list, people[1:] | selectattr('pet.kind', '==', 'cat') | list
missing | default('x'), none | default('x'), '' | d('x', true), missing | default, (1 | safe) ~ ''
'12' | int, ' -3.9 ' | int, 'x' | int(7), 3.9 | int, none | int, '1.5' | float, 2 | float, 'x' | float
'a\nb\n\nc\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> ')
range(3) | list, range(5, 0, -2) | list, dict(d, b=2, **{'z': 1}), namespace(a=1).a, namespace({'a': 2})['a']
4 is divisibleby 2, 4 is even, 1 is sameas true, none is sameas none, 1 is in numbers, 1 is not eq(2)
strftime_now('%d %b %Y %H:%M')
missing.x
missing + 1
'a' + 1
1 / 0
1 in 'a'
none | length
missing | tojson
missing()
numbers | nonsense
1 is nonsense
numbers.append(1)
numbers[::0]
'a'.split('')
1 < 'a'
range(1000000)
raise_exception('no')
1 +
(1
'open
a ? b
""".strip().splitlines()  # noqa: E501

PROPERTIES = "boolean callable defined false float integer iterable mapping none number sequence string true undefined"  # noqa: E501

STATEMENTS = [
    "a\n  {% if 1 %}\n  b\n  {% endif %}\nc\n\n",
    "a  {% if 1 %}  b {%- endif -%}  \n c {{- 1 -}} \n {{ 2 }}\n  {{ 3 }}",
    "  {%+ if 1 +%}\nb{% endif %}\r\n\t{# note #}\r\nc {#- x -#} d {# y +#}\ne\r",
    "{% if 1 %}\n  {% if 1 %}x{% endif %}{{ 1 }}  {% endif %}{ } {",
    "a\n {% raw %}\n{{ x }} {% if %}\n {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% for n in numbers %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop['nextitem'] }}{% endfor %}",
    "{% for n in numbers if n > 1 %}{{ n, loop.last }}{% else %}x{% endfor %}"
    "{% for n in missing %}{% else %}empty{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c, b, a }}{% endfor %}{% set p, q = 1, 2 %}{{ q }}",
    "{% for i in range(3) %}{% for j in range(9) %}{% if j == 0 %}{% continue %}{% elif j > i %}"
    "{% break %}{% else %}{{ i }}{{ loop.index }}{% endif %}{% endfor %}"
    "{{ loop.index }}{% endfor %}",
    "{% set x = 1 %}{% for n in numbers %}{{ x }}{% set x = x + n %}{{ x }}{% endfor %}{{ x, n }}",
    "{% set ns = namespace(x=1) %}{% for n in numbers %}{% set ns.x = ns.x + n %}{% endfor %}"
    "{{ ns.x }}{% if 1 %}{% set y = 2 %}{% endif %}{{ y }}",
    "{% set x %}a{% set y = 1 %}{{ y }}{% endset %}{{ x, y }}"
    "{% set z | trim | replace('b', 'c') %} b {% endset %}{{ z }}"
    "{% filter upper %}a{% endfilter %}",
    "{% macro m(a, b=a + 1) %}{{ a, b, top, n }}{% set top = 0 %}{% endmacro %}{% set top = 5 %}"
    "{% for n in [1] %}{{ m(1) ~ m(1, 3) ~ m(b=0, a=2) | length }}{% endfor %}{{ top }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(50) }}",
    "{% generation %}a{% set x = 1 %}{% endgeneration %}{{ x }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% set d.x = 1 %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% for a in none %}{% endfor %}",
    "{% if 1 %}",
    "{% endif %}",
    "{% break %}",
    "{# open",
]


def fixed_time(format):
    return datetime.datetime.fromtimestamp(NOW).strftime(format)


def assert_renders_like_jinja2(cases):
    """Each case is (name, source, variables). Returns the names that jinja2 rendered."""
    answers = probe(
        [{"source": source, "variables": given, "now": NOW} for _, source, given in cases]
    )
    rendered, differences = [], []
    for (name, source, variables), answer in zip(cases, answers, strict=True):
        try:
            expected = reference_render(source, **variables, strftime_now=fixed_time)
            rendered.append(name)
        except Exception:
            expected = None
        if answer.get("result") != expected:
            differences.append((name, expected, answer))
    assert differences == []
    return rendered


def test_the_language_matches_jinja2():
    subjects = "[missing, none, true, false, 1, 1.5, 's', [], (), {}, range]"
    properties = [
        f"{{% for x in {subjects} %}}{{{{ x is {name} }}}}{{% endfor %}}"
        for name in PROPERTIES.split()
    ]
    sources = [f"{{{{ {line} }}}}" for line in EXPRESSIONS] + properties + STATEMENTS
    rendered = assert_renders_like_jinja2([(source, source, VARIABLES) for source in sources])
    assert len(sources) - len(rendered) == 28


def test_published_templates_match_jinja2():
    options = [
        {"tools": None},
        {"tools": TOOLS},
        {"tools": TOOLS, "enable_thinking": False},
        {"tools": None, "add_generation_prompt": False},
    ]
    common = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
    # The training variants repeat the others, with the generation tag.
    templates = {
        name: source
        for name, source in published_templates().items()
        if name.startswith(("qwen", "llama")) or not name.endswith("_training")
    }
    cases = [
        (name, source, {**common, **option, "messages": messages})
        for name, source in templates.items()
        for messages in CONVERSATIONS.values()
        for option in options
    ]
    rendered = assert_renders_like_jinja2(cases)
    for name in ["qwen2_5", "qwen3", "qwen3_5_think", "qwen3_5_nothink", "qwen3_6", "llama3"]:
        assert rendered.count(name) == len(CONVERSATIONS) * len(options), name
    # These two refuse parallel calls.
    for name in ["llama3_1", "llama3_2"]:
        assert rendered.count(name) == (len(CONVERSATIONS) - 1) * len(options), name


# Gemma's and gpt-oss's templates walk through a schema, and do not just print it.
NESTED = {
    "type": "object",
    "properties": {
        "rows": {"type": "array", "items": {"type": "object", "properties": {"Z": {}, "a": {}}}},
        "either": {"oneOf": [{"type": "string", "default": "x"}, {"type": "integer"}]},
        "maybe": {"type": ["string", "null"], "nullable": True, "default": None},
        "inner": {"type": "object", "properties": {"type": {"enum": [1.5, None]}}, "required": []},
        "open": {"type": "object", "additionalProperties": {"type": "number"}},
        "pairs": {"type": "array", "items": {"type": ["number", "string"], "minimum": 1e-7}},
    },
}


def test_the_newer_families_templates_match_jinja2():
    wanted = ("gemma4", "gptoss", "glm4", "mistral_medium", "qwen3_coder_next")
    templates = {
        name: source
        for name, source in published_templates().items()
        if name.startswith(wanted) and not name.endswith("_training")
    }
    for pattern in ("*Ministral-3*", "Mistral-Small-3*", "*Devstral*", "GLM-4*", "*-gemma-4-*"):
        for path in (llama_cpp_models() / "templates").glob(pattern):
            templates[path.stem] = path.read_text()
    common = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
    common |= {"tools": [*TOOLS, tool("nested", NESTED)], "enable_thinking": True}
    cases = [
        (name, source, common | {"messages": messages})
        for name, source in templates.items()
        for messages in CONVERSATIONS.values()
    ]
    assert len(assert_renders_like_jinja2(cases)) == len(cases) > 80
