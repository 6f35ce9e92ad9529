#include "model/grammar/keywords.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <set>

#include "model/grammar/formats.h"
#include "model/grammar/references.h"

namespace diemux::grammar {
namespace {

using Json = json::Value;
using Schema = Keywords::Schema;

constexpr std::size_t kMaxPatternBytes = 1024;
constexpr std::size_t kMaxQuotedBytes = 200;
constexpr std::size_t kBytesOfEntry = 96;  // Of a value, a name or a place in a map, roughly.

void require(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
}

bool is_number(const Json& value) {
  return value.is_number() || json::is_spelled_number(value);
}

const std::string& string_of(const Json& value) {
  require(value.is_string(), "must be a string");
  return value.get_ref<const std::string&>();
}

Schema schema_of(const Json& value) {
  require(value.is_object() || value.is_boolean(), "must hold schemas");
  return &value;
}

std::vector<Schema> schemas_of(const Json& value) {
  require(value.is_array(), "must be an array");
  std::vector<Schema> schemas;
  for (const Json& item : value) schemas.push_back(schema_of(item));
  return schemas;
}

bool is_whole(const Json& value) {
  return json::is_spelled_number(value) ||
         (value.is_number() && value.get<double>() == std::floor(value.get<double>()));
}

std::uint32_t count_of(const Json& value) {
  require(is_whole(value) && !json::to_text(value).starts_with('-'), "must be a count");
  return value.is_number() ? std::min<double>(value.get<double>(), kUnbounded) : kUnbounded;
}

unsigned types_named(const std::string& name) {
  static const std::map<std::string, unsigned> kTypes{
      {"null", bit_of(Type::kNull)},     {"boolean", bit_of(Type::kTrue) | bit_of(Type::kFalse)},
      {"number", bit_of(Type::kNumber)}, {"integer", bit_of(Type::kNumber)},
      {"string", bit_of(Type::kString)}, {"array", bit_of(Type::kArray)},
      {"object", bit_of(Type::kObject)}};
  if (kTypes.contains(name)) return kTypes.at(name);
  throw Unenforceable(fmt::format("there is no type '{}'", name.substr(0, kMaxQuotedBytes)));
}

// Whether a keyword speaks only of types that the schema's own `type` rules out.
bool is_for_other_type(const Json& schema, const std::string& keyword) {
  static const std::map<std::string, std::set<std::string>> kKeywordsOfType{
      {"number", {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}},
      {"string", {"minLength", "maxLength", "pattern", "format"}},
      {"array", {"minItems", "maxItems", "items", "prefixItems", "contains", "uniqueItems"}},
      {"object",
       {"minProperties", "maxProperties", "required", "properties", "patternProperties",
        "additionalProperties", "propertyNames"}}};
  const auto owner = std::ranges::find_if(
      kKeywordsOfType, [&](const auto& entry) { return entry.second.contains(keyword); });
  if (owner == kKeywordsOfType.end() || !schema.contains("type")) return false;
  // Looping over a single value visits it once.
  return std::none_of(schema["type"].begin(), schema["type"].end(), [&](const Json& type) {
    return type == owner->first || (type == "integer" && owner->first == "number");
  });
}

// Generators spell a format out as a pattern too, and a list of values needs no other rule.
bool is_restated(const Json& schema, const std::string& keyword) {
  if (keyword != "pattern" && keyword != "multipleOf") return false;
  const auto format = schema.find("format");
  return schema.contains("enum") || schema.contains("const") ||
         (keyword == "pattern" && format != schema.end() && format->is_string() &&
          pattern_of_format(*format) != nullptr);
}

}  // namespace

class KeywordReader::Impl {
 public:
  Impl(const Json& root, Rigor rigor, Allowance& allowance)
      : root_(root), rigor_(rigor), allowance_(allowance) {}

  const Keywords& read(const Json& schema) {
    if (const auto found = known_.find(&schema); found != known_.end()) return found->second;
    allowance_.spend(sizeof(Keywords));
    Keywords keywords;
    if (schema == false) keywords.types = 0;
    if (schema.is_object()) read_object(schema, keywords);
    return known_.emplace(&schema, std::move(keywords)).first->second;
  }

  const std::vector<SharedPattern>& patterns_of(const std::string& source, Judges judges) {
    if (source.size() > kMaxPatternBytes) {
      throw Unenforceable(fmt::format("a pattern is longer than {} bytes", kMaxPatternBytes));
    }
    if (const auto found = patterns_.find({source, judges}); found != patterns_.end())
      return found->second;
    std::vector<SharedPattern> patterns;
    for (const Search& search : parse_regex(source, judges, allowance_)) {
      patterns.push_back(std::make_shared<Pattern>(search, allowance_));
    }
    return patterns_[{source, judges}] = std::move(patterns);
  }

 private:
  void read_object(const Json& schema, Keywords& keywords) {
    bool knows_all_keys = true;
    for (auto entry = schema.begin(); entry != schema.end(); ++entry) {
      const std::string& name = entry.key();
      // OpenAI's clients write null for what they leave out.
      if (entry->is_null() && name != "const") continue;
      if (is_for_other_type(schema, name)) continue;
      const auto is_needed = [&] { return rigor_ == Rigor::kExact && !is_restated(schema, name); };
      try {
        read_keyword(schema, name, *entry, keywords);
        continue;
      } catch (const std::invalid_argument& error) {
        if (is_needed()) throw Unenforceable(fmt::format("'{}' {}", name, error.what()));
      } catch (const TooCostly&) {
        if (rigor_ == Rigor::kExact) throw;
      } catch (const Unenforceable&) {
        if (is_needed()) throw;
      }
      if (rigor_ == Rigor::kExact) continue;
      has_skipped_ = true;
      if (name == "properties" || name == "patternProperties") knows_all_keys = false;
    }
    // These speak of what the other keywords leave over, which a skipped one would make more.
    if (!knows_all_keys) keywords.other_properties = nullptr;
    if (has_skipped_) keywords.unevaluated_properties = keywords.unevaluated_items = nullptr;
  }

  void read_keyword(const Json& schema, const std::string& name, const Json& value, Keywords& out) {
    static const std::set<std::string> kUnsupported{
        "not", "if", "contains", "dependencies", "dependentRequired", "dependentSchemas"};
    require(!kUnsupported.contains(name) && (name != "uniqueItems" || value == false),
            "is not supported");
    if (name == "type") read_type(value, out);
    if (name == "enum") out.any_of.push_back(schemas_for_values(value));
    if (name == "const") out.any_of.push_back(schemas_for_values(keep(Json::array({value}))));
    read_reference(schema, name, value, out);
    if (name == "allOf") std::ranges::copy(schemas_of(value), std::back_inserter(out.all_of));
    // With a keyword skipped, two options may match where the whole schema lets only one.
    if (name == "anyOf" || (name == "oneOf" && (rigor_ != Rigor::kExact || value.empty()))) {
      out.any_of.push_back(schemas_of(value));
    } else if (name == "oneOf") {
      out.one_of = schemas_of(value);
    }
    read_number_keyword(schema, name, value, out.number);
    read_string_keyword(name, value, out);
    read_array_keyword(schema, name, value, out);
    read_object_keyword(name, value, out);
  }

  static void read_type(const Json& value, Keywords& out) {
    unsigned types = 0;
    std::set<std::string> names;
    // Looping over a single value visits it once.
    for (const Json& name : value) types |= types_named(*names.insert(string_of(name)).first);
    out.types = types;
    if (names.contains("integer") && !names.contains("number")) out.number.divisors.push_back("1");
  }

  static void read_number_keyword(const Json& schema, const std::string& name, const Json& value,
                                  NumberTerms& out) {
    if (name == "multipleOf") {
      require(is_whole(value) && value > 0, "is supported only for positive whole numbers");
      out.divisors.push_back(json::to_text(value));
    }
    const bool is_upper = name == "maximum" || name == "exclusiveMaximum";
    if (!is_upper && name != "minimum" && name != "exclusiveMinimum") return;
    // Draft 4 has a flag beside the bound, in place of a bound of its own.
    const bool is_own = name.starts_with("exclusive");
    if (is_own && value.is_boolean()) return;
    require(is_number(value), "must be a number");
    const auto flag = schema.find(is_upper ? "exclusiveMaximum" : "exclusiveMinimum");
    out.bounds.push_back(
        {json::to_text(value), is_upper, is_own || (flag != schema.end() && *flag == true)});
  }

  void read_string_keyword(const std::string& name, const Json& value, Keywords& out) {
    if (name == "minLength") out.length.least = count_of(value);
    if (name == "maxLength") out.length.most = count_of(value);
    if (name == "pattern") {
      patterns_of(string_of(value), Judges::kBoth);
      out.pattern = &string_of(value);
    }
    if (name == "format") out.format = pattern_of_format(string_of(value));
  }

  // Before draft 2020-12, an array in `items` did what `prefixItems` does.
  static void read_array_keyword(const Json& schema, const std::string& name, const Json& value,
                                 Keywords& out) {
    if (name == "minItems") out.item_count.least = count_of(value);
    if (name == "maxItems") out.item_count.most = count_of(value);
    if (name == "prefixItems" || (name == "items" && value.is_array())) {
      out.first_items = schemas_of(value);
    } else if (name == "items" || (name == "additionalItems" && schema.contains("items") &&
                                   schema["items"].is_array())) {
      out.other_items = schema_of(value);
    }
    if (name == "unevaluatedItems") out.unevaluated_items = schema_of(value);
  }

  void read_object_keyword(const std::string& name, const Json& value, Keywords& out) {
    if (name == "minProperties") out.property_count.least = count_of(value);
    if (name == "maxProperties") out.property_count.most = count_of(value);
    if (name == "additionalProperties") out.other_properties = schema_of(value);
    if (name == "unevaluatedProperties") out.unevaluated_properties = schema_of(value);
    if (name == "propertyNames") out.property_names = schema_of(value);
    // Draft 3 had a flag of this name, which says nothing about the value itself.
    if (name == "required" && !value.is_boolean()) {
      require(value.is_array(), "must be an array");
      for (const Json& key : value) out.required.push_back(characters(string_of(key)));
    }
    if (name != "properties" && name != "patternProperties") return;
    require(value.is_object(), "must be an object");
    require(name == "properties" || value.size() <= kMaxKeyPatterns, "has over 32 patterns");
    for (auto entry = value.begin(); entry != value.end(); ++entry) {
      if (name == "properties") {
        out.properties.emplace(characters(entry.key()), schema_of(*entry));
      } else {
        const std::vector<SharedPattern>& patterns = patterns_of(entry.key(), Judges::kEcma);
        require(patterns.size() == 1, "cannot have a lookahead");
        out.pattern_properties.emplace_back(patterns[0], schema_of(*entry));
      }
    }
  }

  // One schema for all the scalars, and one for each array or object.
  std::vector<Schema> schemas_for_values(const Json& values) {
    require(values.is_array(), "must be an array");
    allowance_.spend(sizeof(Keywords));
    std::vector<Schema> schemas{&keep(Json())};
    Keywords scalars{.types = 0, .number = {.choices = {{}}}};
    std::vector<std::u32string> strings;
    for (const Json& value : values) {
      allowance_.spend(kBytesOfEntry);
      if (value.is_null()) scalars.types |= bit_of(Type::kNull);
      if (value.is_boolean()) scalars.types |= bit_of(value == true ? Type::kTrue : Type::kFalse);
      if (is_number(value)) scalars.number.choices[0].push_back(json::to_text(value));
      if (value.is_string()) strings.push_back(characters(string_of(value)));
      if (value.is_structured()) schemas.push_back(schema_for_container(value));
    }
    if (!scalars.number.choices[0].empty()) scalars.types |= bit_of(Type::kNumber);
    if (!strings.empty()) scalars.types |= bit_of(Type::kString);
    std::ranges::sort(strings);
    strings.erase(std::unique(strings.begin(), strings.end()), strings.end());
    scalars.strings = std::move(strings);
    known_.emplace(schemas[0], std::move(scalars));
    return schemas;
  }

  Schema schema_for_container(const Json& value) {
    allowance_.spend(sizeof(Keywords));
    const auto size = static_cast<std::uint32_t>(value.size());
    Keywords exact{.types = bit_of(value.is_array() ? Type::kArray : Type::kObject),
                   .item_count = {size, size},
                   .property_count = {size, size}};
    for (auto member = value.begin(); member != value.end(); ++member) {
      const Schema schema = &keep({{"const", *member}});
      if (value.is_array()) exact.first_items.push_back(schema);
      if (value.is_array()) continue;
      exact.required.push_back(characters(member.key()));
      exact.properties.emplace(exact.required.back(), schema);
    }
    return known_.emplace(&keep(Json()), std::move(exact)).first->first;
  }

  const Json& keep(Json value) {
    allowance_.spend(kBytesOfEntry + 8 * json::to_text(value).size());
    return made_.emplace_back(std::move(value));
  }

  std::u32string characters(const std::string& text) {
    allowance_.spend(kBytesOfEntry + sizeof(char32_t) * text.size());
    return decode(text);
  }

  void read_reference(const Json& schema, const std::string& name, const Json& value,
                      Keywords& out) {
    if (name != "$ref" && name != "$dynamicRef" && name != "$recursiveRef") return;
    if (!references_) references_.emplace(root_, allowance_);
    require(name == "$ref" || !references_->has_inner_resources(),
            "is not supported where subschemas have an '$id'");
    out.all_of.push_back(schema_of(*references_->target(schema, string_of(value))));
  }

  const Json& root_;
  Rigor rigor_;
  Allowance& allowance_;
  std::map<Schema, Keywords> known_;
  std::map<std::pair<std::string, Judges>, std::vector<SharedPattern>> patterns_;
  std::optional<References> references_;  // From the first one on.
  std::deque<Json> made_;                 // Schemas that stand for the values of enums.
  bool has_skipped_ = false;
};

KeywordReader::KeywordReader(const Json& root, Rigor rigor, Allowance& allowance)
    : impl_(std::make_unique<Impl>(root, rigor, allowance)) {}

KeywordReader::~KeywordReader() = default;

const Keywords& KeywordReader::read(const Json& schema) {
  return impl_->read(schema);
}

const std::vector<SharedPattern>& KeywordReader::patterns_of(const std::string& source,
                                                             Judges judges) {
  return impl_->patterns_of(source, judges);
}

}  // namespace diemux::grammar
