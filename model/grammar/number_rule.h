#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "model/grammar/allowance.h"

namespace diemux::grammar {

// What schemas ask of a number. Each number in it is in JSON's spelling.
struct NumberTerms {
  struct Bound {
    std::string value;
    bool is_upper = false;
    bool is_exclusive = false;
  };

  std::vector<Bound> bounds;
  std::vector<std::string> divisors;              // Whole and positive. With any, so is the number.
  std::vector<std::vector<std::string>> choices;  // The number is in each list.
  // Takes every spelling, of a number that meets the terms as it is or as a double.
  bool is_lenient = false;
};

// Tells which spellings of numbers meet the terms, in exact arithmetic. Immutable.
class NumberRule {
 public:
  struct Verdict {
    bool can_go_on = false;  // The text is such a number, or the start of one.
    bool is_whole = false;   // It is one.
  };

  NumberRule(const NumberTerms& terms, Allowance& allowance);

  bool is_possible() const { return judge("").can_go_on; }
  Verdict judge(std::string_view text) const;

 private:
  class Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace diemux::grammar
