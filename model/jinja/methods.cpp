// The methods of strings, lists and mappings. None changes its object, as in Jinja's sandbox.

#include <algorithm>
#include <map>

#include "model/jinja/builtins.h"

namespace diemux::jinja {
namespace {

using Kind = Value::Kind;
using Method = Value (*)(const Value& self, const Arguments& arguments);
using Methods = std::map<std::string_view, Method>;

Value strings(std::vector<Text> parts) {
  List items;
  for (Text& part : parts) items.emplace_back(std::move(part));
  return Value(std::move(items));
}

template <Side kSide>
Value strip_method(const Value& self, const Arguments& arguments) {
  return Value(strip(self.text(), kSide, arguments.string(0, "chars")));
}

template <Case kCase>
Value case_method(const Value& self, const Arguments& /*arguments*/) {
  return Value(change_case(self.text(), kCase));
}

Value split_method(const Value& self, const Arguments& arguments) {
  const std::string* separator = arguments.string(0, "sep");
  const std::int64_t limit = arguments.integer(1, "maxsplit", -1);
  return strings(separator != nullptr ? split(self.text(), *separator, limit)
                                      : split_at_spaces(self.text(), limit));
}

Value rsplit_method(const Value& self, const Arguments& arguments) {
  return strings(split_from_right(self.text(), arguments.required(0, "sep").text().bytes(),
                                  arguments.integer(1, "maxsplit", -1)));
}

// The search methods' optional range would change the answer, so it is refused, not ignored.
const Value& only_argument(const Arguments& arguments) {
  if (arguments.positional.size() != 1) throw Error("this method takes exactly one argument");
  return arguments.positional[0];
}

template <Side kSide>
bool has_affix(const Value& self, const Value& affix) {
  const std::string& bytes = self.text().bytes();
  return kSide == Side::kLeft ? bytes.starts_with(affix.text().bytes())
                              : bytes.ends_with(affix.text().bytes());
}

template <Side kSide>
Value affix_method(const Value& self, const Arguments& arguments) {
  const Value& wanted = only_argument(arguments);
  if (!wanted.is_array()) return Value(has_affix<kSide>(self, wanted));
  return Value(std::any_of(wanted.items().begin(), wanted.items().end(),
                           [&](const Value& affix) { return has_affix<kSide>(self, affix); }));
}

template <Side kSide>
Value remove_affix_method(const Value& self, const Arguments& arguments) {
  const Value& affix = only_argument(arguments);
  if (!has_affix<kSide>(self, affix)) return self;
  const std::size_t size = affix.text().size();
  return Value(self.text().part(kSide == Side::kLeft ? size : 0, self.text().size() - size));
}

Value find_method(const Value& self, const Arguments& arguments) {
  const std::string_view bytes = self.text().bytes();
  const std::size_t found = find(bytes, only_argument(arguments).text().bytes());
  if (found == std::string::npos) return Value(std::int64_t{-1});
  return Value(character_offsets(bytes.substr(0, found)).size() - 1);
}

Value join_method(const Value& self, const Arguments& arguments) {
  const Value parts = iterate(only_argument(arguments));
  Text text;
  for (const Value& part : parts.items()) {
    if (&part != parts.items().data()) text.append(self.text());
    text.append(part.text());
  }
  return Value(std::move(text));
}

const Methods kStringMethods = {
    {"capitalize", case_method<Case::kCapitalized>},
    {"count",
     [](const Value& self, const Arguments& arguments) {
       return Value(split(self.text(), only_argument(arguments).text().bytes(), -1).size() - 1);
     }},
    {"endswith", affix_method<Side::kRight>},
    {"find", find_method},
    {"join", join_method},
    {"lower", case_method<Case::kLower>},
    {"lstrip", strip_method<Side::kLeft>},
    {"removeprefix", remove_affix_method<Side::kLeft>},
    {"removesuffix", remove_affix_method<Side::kRight>},
    {"replace",
     [](const Value& self, const Arguments& arguments) {
       return Value(replace(self.text(), arguments.required(0, "old").text().bytes(),
                            arguments.required(1, "new").text(),
                            arguments.integer(2, "count", -1)));
     }},
    {"rsplit", rsplit_method},
    {"rstrip", strip_method<Side::kRight>},
    {"split", split_method},
    {"splitlines",
     [](const Value& self, const Arguments& arguments) {
       if (arguments.flag(0, "keepends")) throw Error("splitlines cannot keep the line ends");
       return strings(split_lines(self.text()));
     }},
    {"startswith", affix_method<Side::kLeft>},
    {"strip", strip_method<Side::kBoth>},
    {"title", case_method<Case::kTitle>},
    {"upper", case_method<Case::kUpper>},
};

const Methods kListMethods = {
    {"count",
     [](const Value& self, const Arguments& arguments) {
       return Value(std::count(self.items().begin(), self.items().end(), only_argument(arguments)));
     }},
    {"index",
     [](const Value& self, const Arguments& arguments) {
       const List& items = self.items();
       const auto found = std::find(items.begin(), items.end(), only_argument(arguments));
       if (found == items.end()) throw Error("the value is not in the list");
       return Value(found - items.begin());
     }},
};

const Methods kDictMethods = {
    {"get",
     [](const Value& self, const Arguments& arguments) {
       const Value* found = find_entry(self.entries(), arguments.required(0, "key"));
       if (found == nullptr) found = arguments.find(1, "default");
       return found != nullptr ? *found : Value::none();
     }},
    {"items", [](const Value& self, const Arguments&) { return pairs(self.entries()); }},
    {"keys", [](const Value& self, const Arguments&) { return iterate(self); }},
    {"values",
     [](const Value& self, const Arguments&) {
       List values;
       for (const auto& entry : self.entries()) values.push_back(entry.second);
       return Value(std::move(values));
     }},
};

const Methods* methods_of(const Value& object) {
  if (object.is(Kind::kString)) return &kStringMethods;
  if (object.is(Kind::kDict)) return &kDictMethods;
  return object.is_array() ? &kListMethods : nullptr;
}

}  // namespace

bool has_method(const Value& object, std::string_view name) {
  const Methods* methods = methods_of(object);
  return methods != nullptr && methods->contains(name);
}

Value call_method(const Value& object, std::string_view name, const Arguments& arguments) {
  arguments.budget.spend_bytes(object.shallow_bytes());
  return methods_of(object)->at(name)(object, arguments);
}

}  // namespace diemux::jinja
