#include "model/jinja/functions.h"

#include "model/jinja/print.h"
#include "model/jinja/template.h"

namespace diemux::jinja {
namespace {

Value range(const Arguments& arguments) {
  constexpr std::size_t kMaxItems = 100'000;  // As in Jinja's sandbox.
  const bool has_start = arguments.positional.size() > 1;
  const std::int64_t stop = arguments.required(has_start, "stop").integer();
  const std::int64_t step = arguments.integer(2, "step", 1);
  if (step == 0) throw Error("a range cannot have a step of 0");
  List items;
  for (std::int64_t i = has_start ? arguments.positional[0].integer() : 0;
       step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxItems) throw Error("a range is too long");
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value(std::move(items));
}

Value dict(const Arguments& arguments) {
  Dict entries = arguments.positional.empty() ? Dict() : arguments.positional[0].entries();
  arguments.budget.spend_steps(entries.size() * arguments.named.size());
  for (const auto& [key, value] : arguments.named) set_entry(entries, key, value);
  return Value(std::move(entries));
}

Value format_time(const Text& format, std::time_t now) {
  std::tm local{};
  localtime_r(&now, &local);
  char buffer[1024];
  const std::size_t size = std::strftime(buffer, sizeof buffer, format.bytes().c_str(), &local);
  const bool is_ours = format.all_from_template(0, format.size());
  return Value(Text({buffer, size}, is_ours ? Origin::kTemplate : Origin::kClient));
}

}  // namespace

bool is_function(std::string_view name) {
  return name == "dict" || name == "namespace" || name == "raise_exception" || name == "range" ||
         name == "strftime_now";
}

Value call_function(std::string_view name, const Arguments& arguments, std::time_t now) {
  if (name == "raise_exception") throw Rejection(to_text(arguments.required(0, "message")).bytes());
  if (name == "range") return range(arguments);
  if (name == "strftime_now") return format_time(arguments.required(0, "format").text(), now);
  return dict(arguments);
}

}  // namespace diemux::jinja
