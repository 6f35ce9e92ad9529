#pragma once

// The Jinja that chat templates use, configured as transformers configures it.

#include <ctime>
#include <map>
#include <string>
#include <string_view>

#include "model/jinja/syntax.h"
#include "model/jinja/text.h"
#include "model/jinja/value.h"

namespace diemux::jinja {

using Variables = std::map<std::string, Value, std::less<>>;

// The template called raise_exception. The message is the template's own.
class Rejection : public Error {
 public:
  using Error::Error;
};

// Immutable, so any number of threads may share one. Everything here throws Error.
class Template {
 public:
  explicit Template(std::string_view source) : root_(parse(source)) {}

  // `now` is what strftime_now formats, in the local time zone.
  Text render(Variables variables, std::time_t now, Budget budget = {}) const;

  bool mentions_variable(std::string_view name) const;

 private:
  Node root_;
};

}  // namespace diemux::jinja
