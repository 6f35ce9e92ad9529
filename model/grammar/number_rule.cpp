#include "model/grammar/number_rule.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/multiprecision/cpp_int.hpp>
#include <cfloat>
#include <cmath>
#include <optional>

namespace diemux::grammar {
namespace {

// A number, in units of 10^-kPlaces: less than the last digit of any spelling that is allowed.
using Units = boost::multiprecision::number<boost::multiprecision::cpp_int_backend<>,
                                            boost::multiprecision::et_off>;
constexpr int kPlaces = 400;
constexpr std::size_t kBytesOfUnits = 256;

constexpr int kLeastExponent = -330;
constexpr int kGreatestExponent = 308;
constexpr std::size_t kMaxExponentDigits = 3;
constexpr std::size_t kMaxFractionDigits = 340;
constexpr std::size_t kMaxDigitsBeforeExponent = 60;  // Of the fraction.
// With a point, a longer integer would be rounded by whoever reads it.
constexpr std::size_t kMaxExactDigits = 15;
constexpr double kLarge = 1e15;

// 10^exponent, as an integer.
const Units& power(int exponent) {
  static const auto kPowers = [] {
    std::vector<Units> powers{1};
    while (powers.size() < 2 * kPlaces) powers.push_back(powers.back() * 10);
    return powers;
  }();
  return kPowers.at(exponent);
}

// A JSON number, or the start of one.
struct Spelling {
  static std::optional<Spelling> read(std::string_view text) {
    const auto skip = [&text](char c) {
      const bool is_there = text.starts_with(c);
      text.remove_prefix(is_there ? 1 : 0);
      return is_there;
    };
    const auto take_digits = [&text] {
      const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
      text.remove_prefix(digits.size());
      return digits;
    };
    Spelling number;
    number.is_negative = skip('-');
    number.whole = take_digits();
    number.has_point = !number.whole.empty() && skip('.');
    if (number.has_point) number.fraction = take_digits();
    number.has_exponent = number.is_finished() && (skip('e') || skip('E'));
    if (number.has_exponent) {
      number.exponent_sign = skip('-') ? -1 : skip('+') ? 1 : 0;
      number.exponent = take_digits();
    }
    if (!text.empty() || (number.whole.size() > 1 && number.whole[0] == '0')) return std::nullopt;
    return number;
  }

  bool is_finished() const {
    return !(has_exponent ? exponent : has_point ? fraction : whole).empty();
  }

  // As one integer, without the point.
  Units digits() const {
    Units value;
    for (const std::string_view part : {whole, fraction}) {
      for (const char digit : part) value = value * 10 + (digit - '0');
    }
    return value;
  }

  // What the last digit is worth, in units.
  const Units& last_place(int shift) const {
    return power(kPlaces + shift - static_cast<int>(fraction.size()));
  }

  int exponent_size() const { return exponent.empty() ? 0 : std::stoi(std::string(exponent)); }
  int shift() const { return exponent_sign < 0 ? -exponent_size() : exponent_size(); }

  bool is_negative = false;
  std::string_view whole;
  bool has_point = false;
  std::string_view fraction;
  bool has_exponent = false;
  int exponent_sign = 0;
  std::string_view exponent;
};

// Of a schema's number, which is an integer or the shortest spelling of a double.
Units value_of(const std::string& text) {
  const Spelling number = Spelling::read(text).value();
  const Units size = number.digits() * number.last_place(number.shift());
  return number.is_negative ? -size : size;
}

// Readers keep an integer as it is, and round any other number to a double. For a large one, that
// changes whole digits.
Units value_as_read(const std::string& text) {
  const double rounded = std::strtod(text.c_str(), nullptr);
  const bool is_kept = text.find_first_of(".eE") == std::string::npos || std::abs(rounded) < kLarge;
  return value_of(is_kept ? text : fmt::format("{:.0f}", rounded));
}

struct Interval {
  Units first;
  Units last;
};

}  // namespace

class NumberRule::Impl {
 public:
  Impl(const NumberTerms& terms, Allowance& allowance) : terms_(terms) {
    for (const std::string& divisor : terms.divisors) {
      step_ = lcm(step_, value_of(divisor));
      allowance.spend(kBytesOfUnits + msb(step_));
    }
    is_integer_ = !terms.divisors.empty();
    static const Units kLargest = value_of(fmt::format("{}", DBL_MAX));
    Interval range{-kLargest, kLargest};
    allowance.spend(2 * kBytesOfUnits);
    for (const NumberTerms::Bound& bound : terms.bounds) {
      allowance.spend(kBytesOfUnits);
      if (bound.is_upper) range.last = std::min(range.last, nearest_within(bound));
      if (!bound.is_upper) range.first = std::max(range.first, nearest_within(bound));
    }
    if (range.first <= range.last) allowed_ = {range};
    for (const std::vector<std::string>& choices : terms.choices) keep_only(choices, allowance);
    if (terms.is_lenient) is_integer_ = false;
  }

  Verdict judge(std::string_view text) const {
    const std::optional<Spelling> number = Spelling::read(text);
    if (!number || allowed_.empty() || !is_permitted(*number)) return {};
    if (number->whole.empty()) {
      return {allows(allowed_.front().first, text.empty() ? allowed_.back().last : 0), false};
    }
    if (terms_.is_lenient)
      return {true, number->is_finished() && holds_in_any_reading(*number, std::string(text))};
    const int shift = number->shift();
    const bool is_whole = number->is_finished() && shift >= kLeastExponent &&
                          shift <= kGreatestExponent && allows_exactly(*number, shift) &&
                          holds_as_read(std::string(text));
    return {is_whole || can_grow(*number), is_whole};
  }

 private:
  // Readers round a fraction to a double, which must not be the excluded one.
  Units nearest_within(const NumberTerms::Bound& bound) const {
    if (!bound.is_exclusive) return value_of(bound.value);
    if (is_integer_) return value_of(bound.value) + (bound.is_upper ? -1 : 1);
    const double excluded = std::strtod(bound.value.c_str(), nullptr);
    const double next = std::nextafter(excluded, bound.is_upper ? -DBL_MAX : DBL_MAX);
    return value_of(fmt::format("{}", next));
  }

  bool holds_as_read(const std::string& text) const {
    if (std::abs(std::strtod(text.c_str(), nullptr)) < kLarge) return true;
    const Units value = value_as_read(text);
    const auto is_within = [&value](const NumberTerms::Bound& bound) {
      const Units limit = value_as_read(bound.value);
      return value == limit ? !bound.is_exclusive : (value < limit) == bound.is_upper;
    };
    const auto is_among = [&value](const std::vector<std::string>& choices) {
      return std::ranges::any_of(choices, [&value](const std::string& choice) {
        work::check();
        return value_as_read(choice) == value;
      });
    };
    return value % step_ == 0 && std::ranges::all_of(terms_.bounds, is_within) &&
           std::ranges::all_of(terms_.choices, is_among);
  }

  bool holds_in_any_reading(const Spelling& number, const std::string& text) const {
    if (number.shift() >= kLeastExponent && number.shift() <= kGreatestExponent &&
        allows_exactly(number, number.shift()))
      return true;
    const double rounded = std::strtod(text.c_str(), nullptr);
    if (text.find_first_of(".eE") == std::string::npos || !std::isfinite(rounded)) return false;
    const Units value =
        value_as_read(std::abs(rounded) < kLarge ? fmt::format("{}", rounded) : text);
    return allows(value, value);
  }

  void keep_only(const std::vector<std::string>& choices, Allowance& allowance) {
    std::vector<Interval> kept;
    for (const std::string& choice : choices) {
      allowance.spend(2 * kBytesOfUnits);
      const Units value = value_of(choice);
      if (allows(value, value)) kept.push_back({value, value});
    }
    std::ranges::sort(kept, {}, &Interval::first);
    allowed_ = std::move(kept);
    is_integer_ = is_integer_ || std::ranges::all_of(allowed_, [](const Interval& point) {
                    return point.first % power(kPlaces) == 0 &&
                           abs(point.first) < power(kPlaces + kMaxExactDigits);
                  });
  }

  // An integer's fraction is zeros, even before an exponent: "1.5" would else be a way to begin
  // one.
  bool is_permitted(const Spelling& number) const {
    if (number.whole.size() > kGreatestExponent + 1) return false;
    if (number.exponent.size() > kMaxExponentDigits) return false;
    if (is_integer_) {
      return (!number.has_exponent || number.whole.size() == 1) &&
             number.fraction.size() <= kMaxExactDigits &&
             (!number.has_point || number.whole.size() <= kMaxExactDigits) &&
             number.fraction.find_first_not_of('0') == std::string_view::npos;
    }
    return number.fraction.size() <=
           (number.has_exponent ? kMaxDigitsBeforeExponent : kMaxFractionDigits);
  }

  // Whether any number from `first` to `last` is allowed.
  bool allows(const Units& first, const Units& last) const {
    work::check();
    const auto found = std::ranges::lower_bound(allowed_, first, {}, &Interval::last);
    if (found == allowed_.end() || found->first > last) return false;
    const Units& least = std::max(first, found->first);
    Units excess = least % step_;
    if (excess > 0) excess -= step_;
    return least - excess <= std::min(last, found->last);
  }

  bool allows_size(const Spelling& number, const Units& first, const Units& last) const {
    return number.is_negative ? allows(-last, -first) : allows(first, last);
  }

  bool allows_exactly(const Spelling& number, int shift) const {
    const Units size = number.digits() * number.last_place(shift);
    return allows_size(number, size, size);
  }

  // Whether more digits, a point or an exponent can make it an allowed number. An exponent counts
  // only after a single digit, as programs write it, so that 999 is no way to begin 99.9.
  bool can_grow(const Spelling& number) const {
    if (number.has_exponent) return can_grow_exponent(number);
    if (is_integer_ && number.has_point) return allows_exactly(number, 0);
    const Units digits = number.digits();
    const bool is_scientific = !is_integer_ && number.whole.size() == 1 && number.whole != "0" &&
                               number.fraction.size() <= kMaxDigitsBeforeExponent;
    const bool can_lengthen = !number.has_point && number.whole != "0";
    const auto fits = [&](int shift) {
      const Units& place = number.last_place(shift);
      return allows_size(number, digits * place, (digits + 1) * place - 1);
    };
    const Units largest = number.is_negative ? -allowed_.front().first : allowed_.back().last;
    for (int shift = 0; shift <= (is_scientific || can_lengthen ? kGreatestExponent : 0); ++shift) {
      if (digits * number.last_place(shift) > largest) break;
      if (fits(shift)) return true;
    }
    for (int shift = -1; is_scientific && shift >= kLeastExponent; --shift) {
      if (fits(shift)) return true;
      if (!allows_size(number, 1, digits * number.last_place(shift))) break;
    }
    return false;
  }

  bool can_grow_exponent(const Spelling& number) const {
    const bool may_be_negative =
        number.exponent_sign < 0 || (number.exponent_sign == 0 && number.exponent.empty());
    int first = number.exponent_size();
    for (std::size_t digits = number.exponent.size(), count = 1; digits <= kMaxExponentDigits;
         ++digits, first *= 10, count *= 10) {
      for (int size = first; size < first + static_cast<int>(count); ++size) {
        if (number.exponent_sign >= 0 && size <= kGreatestExponent && allows_exactly(number, size))
          return true;
        if (may_be_negative && -size >= kLeastExponent && allows_exactly(number, -size))
          return true;
      }
    }
    return false;
  }

  NumberTerms terms_;
  std::vector<Interval> allowed_;  // Ascending: one range, or points that are multiples of step_.
  Units step_ = 1;
  bool is_integer_ = false;
};

NumberRule::NumberRule(const NumberTerms& terms, Allowance& allowance)
    : impl_(std::make_shared<Impl>(terms, allowance)) {}

NumberRule::Verdict NumberRule::judge(std::string_view text) const {
  return impl_->judge(text);
}

}  // namespace diemux::grammar
