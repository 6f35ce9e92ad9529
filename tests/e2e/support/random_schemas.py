"""Seeded JSON schemas, patterns and values. Most values fit the schema that comes with them."""

import json
import random
import re

# Validators agree on whether each of these is a digit, a space or part of a word.
CHARACTERS = 'abcAZ019 _-.:/"\\\n\t\x01<>—😀'
KEYS = ["a", "b", "ab", "x_1", "é", 'q"', "a b", "😀"]
CLASSES = [".", r"\d", r"\w", r"\s", r"\D", r"\W", r"\S", "[a-c]", '[^"a]', r"[\s\S]", r"[\\/\n—]"]
COUNTS = [("?", 0, 1), ("*", 0, 3), ("+", 1, 3), ("{2}", 2, 2), ("{1,4}", 1, 4), ("{0,3}?", 0, 3)]
NUMBERS = [0, 1, -1, 7, 12, 100, -35, 0.5, -2.25, 3.0, 2.5e-07, 1e22, 2**63, -(10**25)]


def standard_judge(schema):
    """A validator whose `$` matches only at the very end, as in ECMA-262."""
    import jsonschema

    exact = re.sub(r"\$(?!ref|defs)", r"\\\\Z", json.dumps(schema))
    return jsonschema.Draft202012Validator(json.loads(exact))


class Cases(random.Random):
    def case(self, as_object=False):
        """A schema, and a value."""
        self.definitions = {}
        schema, value = self.object(3) if as_object else self.any(3)
        return {**schema, "$defs": self.definitions}, value

    def sometimes(self, **keywords):
        return {name: value for name, value in keywords.items() if self.random() < 0.35}

    def near(self, count, name):
        bounds = {f"min{name}": max(0, count - self.randrange(3))}
        return self.sometimes(**bounds, **{f"max{name}": count + self.randrange(3)})

    def any(self, depth):
        kinds = [self.number, self.string, self.matching, self.constant]
        if depth > 0:
            kinds += [self.array, self.object, self.object, self.combined, self.referred]
        return self.choice(kinds)(depth - 1)

    def text(self):
        return "".join(self.choices(CHARACTERS, k=self.randrange(6)))

    def number(self, _depth):
        value = self.choice(NUMBERS)
        is_integer = isinstance(value, int) and self.random() < 0.7
        lower = [other for other in NUMBERS if other < value] or [-(10**26)]
        higher = [other for other in NUMBERS if other > value] or [1e23]
        return {
            "type": "integer" if is_integer else "number",
            **self.sometimes(minimum=self.choice([value, *lower])),
            **self.sometimes(maximum=self.choice([value, *higher])),
            **self.sometimes(exclusiveMinimum=max(lower), exclusiveMaximum=min(higher)),
            **(self.sometimes(multipleOf=self.choice([1, 2, 5])) if is_integer else {}),
        }, value

    def string(self, _depth):
        value = self.text() + self.choice(["", "", "é"])
        kind = self.choice(["string", "string", ["string", "null"]])
        return {"type": kind, **self.near(len(value), "Length")}, value

    def regex(self, depth):
        """A pattern, and a function that makes a text which matches it."""
        kind = self.randrange(5 if depth else 2)
        if kind < 2:
            pattern = self.choice(CLASSES) if kind else re.escape(self.choice(CHARACTERS))
            members = [each for each in CHARACTERS if re.fullmatch(pattern, each)]
            return pattern, lambda: self.choice(members)
        (first, make_first), (second, make_second) = self.regex(depth - 1), self.regex(depth - 1)
        if kind == 2:
            return first + second, lambda: make_first() + make_second()
        if kind == 3:
            return f"({first}|{second})", lambda: self.choice([make_first, make_second])()
        sign, least, most = self.choice(COUNTS)
        return f"(?:{first}){sign}", lambda: "".join(
            make_first() for _ in range(self.randint(least, most))
        )

    def matching(self, _depth):
        pattern, make = self.regex(3)
        start, end = self.choice(["^", "^", ""]), self.choice(["$", "$", ""])
        if start and self.random() < 0.2:
            start += f"(?{self.choice('!!=')}{self.choice(['', '.*'])}{self.regex(1)[0]})"
        value = ("" if start else self.text()) + make() + ("" if end else self.text())
        bounds = self.near(len(value), "Length")
        return {"type": "string", "pattern": start + pattern + end, **bounds}, value

    def constant(self, _depth):
        values = [None, True, False, "", "7", "None", self.text(), [1, "a"], {"a": [], "b": 0.5}]
        values = self.sample([*values, *self.sample(NUMBERS, 3)], 4)
        return self.choice([{"const": values[0]}, {"enum": values}, {}]), values[0]

    def array(self, depth):
        first = [self.any(depth) for _ in range(self.randrange(3))]
        item, value = self.any(depth)
        values = [value for _, value in first] + [value] * self.randrange(3)
        schema = {"type": "array", "items": item, **self.near(len(values), "Items")}
        return schema | ({"prefixItems": [each for each, _ in first]} if first else {}), values

    def object(self, depth):
        *keys, other_key = self.sample(KEYS, self.randint(1, 5))
        members = {key: self.any(depth - 1) for key in keys}
        value = {key: members[key][1] for key in self.sample(keys, self.randint(0, len(keys)))}
        schema = {"type": "object", "properties": {key: members[key][0] for key in keys}}
        other, other_value = self.any(depth - 1)
        schema |= self.choice(
            [
                {},
                {"additionalProperties": False},
                {"additionalProperties": other},
                {"unevaluatedProperties": other},
                {"patternProperties": {f"^{other_key[0]}": other}, "additionalProperties": False},
                {"propertyNames": self.choice([{"maxLength": 3}, {"enum": [*keys, other_key]}])},
            ]
        )
        if schema.get("additionalProperties", True) or "patternProperties" in schema:
            value |= self.sometimes(**{other_key: other_value})
        schema["required"] = [key for key in value if self.random() < 0.5]
        return schema | self.near(len(value), "Properties"), value

    def combined(self, depth):
        (schema, value), (other, _) = self.any(depth), self.any(depth)
        keyword = self.choice(["anyOf", "oneOf", "allOf"])
        if keyword != "allOf":
            return {keyword: self.sample([schema, other], 2)}, value
        beside = self.sometimes(maxLength=9, minimum=-40, maxItems=4, maxProperties=4)
        return {"allOf": [schema, self.sometimes(required=["a"], pattern="[^a]")], **beside}, value

    def referred(self, depth):
        schema, value = self.any(depth)
        reference = {"$ref": f"#/$defs/d{len(self.definitions)}"}
        nested = {"type": "array", "items": reference, "maxItems": 2}
        self.definitions[f"d{len(self.definitions)}"] = {"anyOf": [schema, nested]}
        return reference, self.choice([value, [value], [[], [value]]])

    def spoil(self, value):
        """The value with one small change, which its schema may or may not allow."""
        if isinstance(value, dict) and value and self.random() < 0.8:
            key = self.choice(list(value))
            rest = {other: member for other, member in value.items() if other != key}
            return self.choice([rest, rest | {key: self.spoil(value[key])}, value | {"z": 1}])
        if isinstance(value, list) and value and self.random() < 0.8:
            return self.choice([value[1:], value + value[-1:], [self.spoil(value[0]), *value[1:]]])
        if isinstance(value, str) and self.random() < 0.8:
            at = self.randint(0, len(value))
            return value[:at] + self.choice(["", *CHARACTERS]) + value[at + self.randrange(2) :]
        return self.choice([None, True, "a", [], {}, *NUMBERS[:-3]])

    def spell(self, value):
        """As JSON, in one of the usual styles."""
        style = self.choice([{}, {"indent": 2}, {"indent": 4}, {"separators": (",", ":")}])
        return json.dumps(value, ensure_ascii=self.random() < 0.3, **style)
