#include "daemon/api/json.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <vector>

#include "daemon/api/error.h"

namespace diemux::api {
namespace {

constexpr std::size_t kMaxQuotedBytes = 200;

// Runs before the tree is built: copying a tree recurses, and each key of an ordered object is
// compared with all before it.
class LimitCheck : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(string_t& /*name*/) override {
    if (keys_.back() == kWideJsonKeys && ++wide_objects_ > kMaxWideJsonObjects) {
      throw Error(400, fmt::format("the body has over {} objects of over {} keys",
                                   kMaxWideJsonObjects, kWideJsonKeys));
    }
    return within(++keys_.back(), kMaxJsonKeys, "keys in one object");
  }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view what = error.what();
    throw Error(400, fmt::format("the body is not valid JSON at byte {}: {}", position,
                                 what.substr(what.find("] ") + 2, kMaxQuotedBytes)));
  }

 private:
  static bool within(std::size_t amount, std::size_t limit, const char* what) {
    if (amount > limit) throw Error(400, fmt::format("the body has over {} {}", limit, what));
    return true;
  }
  bool count() { return within(++values_, kMaxJsonValues, "values"); }
  bool enter() {
    keys_.push_back(0);
    return count() && within(keys_.size(), kMaxJsonDepth, "levels of nesting");
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::size_t values_ = 0;
  std::size_t wide_objects_ = 0;
  std::vector<std::size_t> keys_;  // For each level.
};

const char* error_type(unsigned status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

std::string Error::body() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return to_text({{"error",
                   {{"message", what()},
                    {"type", error_type(status_)},
                    {"param", or_null(param_)},
                    {"code", or_null(code_)}}}});
}

http::Response Error::response() const {
  http::Response response{.status = status_, .body = body() + "\n"};
  if (status_ == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (status_ == 429 || status_ == 503) response.headers["Retry-After"] = "5";
  return response;
}

Json parse_body(std::string_view body) {
  LimitCheck check;
  Json::sax_parse(body, &check);
  Json value = Json::parse(body);
  if (!value.is_object()) throw Error(400, "the body must be a JSON object");
  return value;
}

std::string to_text(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string excerpt(std::string_view text) {
  return to_text(std::string(text.substr(0, kMaxQuotedBytes)));
}

Fields::Fields(const Json& object, std::string prefix)
    : object_(&object), prefix_(std::move(prefix)) {}

bool Fields::has(const std::string& name) const {
  return !(*this)[name].is_null();
}

const Json& Fields::operator[](const std::string& name) const {
  static const Json kAbsent;
  const auto found = object_->find(name);
  return found == object_->end() ? kAbsent : *found;
}

std::optional<bool> Fields::flag(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  if (!(*this)[name].is_boolean()) reject(name, "must be true or false");
  return (*this)[name].get<bool>();
}

std::optional<std::string> Fields::text(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  if (!(*this)[name].is_string()) reject(name, "must be a string");
  return (*this)[name].get<std::string>();
}

std::optional<float> Fields::number(const std::string& name, double least, double most) const {
  if (!has(name)) return std::nullopt;
  const double value = (*this)[name].is_number() ? (*this)[name].get<double>() : NAN;
  if (!(value >= least && value <= most)) {
    reject(name, fmt::format("must be a number from {} to {}", least, most));
  }
  return static_cast<float>(value);
}

std::optional<std::int64_t> Fields::integer(const std::string& name, std::int64_t least,
                                            std::int64_t most) const {
  if (!has(name)) return std::nullopt;
  // Some clients have only one kind of number, and write 100 as 100.0.
  const double value = (*this)[name].is_number() ? (*this)[name].get<double>() : NAN;
  if (!(value >= static_cast<double>(least) && value <= static_cast<double>(most)) ||
      value != std::floor(value)) {
    reject(name, fmt::format("must be a whole number from {} to {}", least, most));
  }
  return static_cast<std::int64_t>(value);
}

Fields Fields::object(const std::string& name) const {
  if (has(name) && !(*this)[name].is_object()) reject(name, "must be an object");
  return Fields((*this)[name], prefix_ + name + ".");
}

void Fields::reject(const std::string& name, const std::string& problem) const {
  const std::string path = prefix_ + name.substr(0, kMaxQuotedBytes);
  throw Error(400, fmt::format("`{}` {}", path, problem), path);
}

}  // namespace diemux::api
