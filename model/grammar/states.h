#pragma once

// A reply so far may be read in several ways. Each is a frame, for the part that is being written,
// and the state that follows that part. Equal states have one number, so their successors and
// masks are worked out once, and readings that meet again are one.

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/grammar/partial_char.h"
#include "model/grammar/text_cursor.h"

namespace diemux::grammar {

using StateId = std::uint32_t;
inline constexpr StateId kDead = 0;  // It has no readings.

// How strings and keys are written, outside XML.
enum class Quoting : std::uint8_t {
  kJson,
  kJsonInTags,  // The same, but GLM's closing tag would end the whole value.
  kMarks,       // Unescaped between two of Gemma's marks.
  kBare,        // A key of Gemma's, without them.
};

inline bool is_json(Quoting quoting) {
  return quoting == Quoting::kJson || quoting == Quoting::kJsonInTags;
}

struct Frame {
  enum class Kind : std::uint8_t {
    kEnd,  // The reply may end here.
    kLiteral,
    kValue,  // Before a JSON value of the node `rule`.
    kNumber,
    kString,
    kArray,   // After an item.
    kObject,  // After a property.
    kKey,
    kOneOf,
    kParameter,  // Before a value of the XML form, of the node `rule`.
    kRawString,
    kThought,
    kProse,
    kLlamaStart,  // Prose that may yet turn out to be a call.
    kCallHead,    // Before a tool's name, and what leads up to it.
    kToolName,    // The rest of it. `rule` is the node of its arguments.
  };
  static constexpr std::uint32_t kListedKey = UINT32_MAX;

  Kind kind = Kind::kEnd;
  std::uint8_t spaces = 0;      // So much white space may come first.
  std::uint8_t depth = 0;       // Of the arrays and objects around it.
  std::uint8_t early_keys = 0;  // As ObjectRule counts them, if it does.
  Quoting quoting = Quoting::kJson;
  bool is_xml = false;        // Qwen's, or GLM's form.
  bool is_too_early = false;  // kRawString: it could not end before what may be a closing tag.
  std::uint32_t rule = 0;
  std::uint32_t count = 0;     // Items or properties so far, while that can matter.
  std::uint32_t missing = 0;   // Required properties.
  std::uint32_t key_rule = 0;  // kKey: a text rule, or kListedKey.
  std::uint32_t key_size =
      0;  // kKey: of an unlisted one in the XML form. 1 once a bare one has begun.
  PartialChar partial;
  TextCursor text;
  std::string bytes;    // The rest of a literal, a number so far, or the start of a marker.
  std::u32string seen;  // The indexes of names so far, ascending.
  // kOneOf keeps in `seen` the states of `count` options, and then of those that are only counted.
  // Unlisted keys so far, and the one being written, where a repeated key would do harm.
  std::u32string other_keys;
  std::u32string key;

  auto operator<=>(const Frame&) const = default;
};

struct Reading {
  Frame frame;
  StateId after = kDead;

  bool operator==(const Reading&) const = default;
};
using Readings = std::vector<Reading>;

class States {
 public:
  static constexpr StateId kUnknown = UINT32_MAX;

  States() { intern({}); }

  // These three throw text::InputError if the states outgrow their limit.
  StateId intern(Readings readings);
  StateId any_of(std::vector<StateId> states);
  void require_room(std::size_t more_bytes) const;
  // Stays where it is while more states are made.
  const Readings& operator[](StateId state) const { return *readings_[state]; }
  bool can_end(StateId state) const {
    return state != kDead && (*this)[state][0].frame.kind == Frame::Kind::kEnd;
  }

  // kUnknown until it is set.
  StateId successor(StateId state, std::uint8_t byte) const {
    return successors_[state] ? (*successors_[state])[byte] : kUnknown;
  }
  void set_successor(StateId state, std::uint8_t byte, StateId next);

  // Brings a state over from another table. `copies` remembers those that have come.
  StateId copy(const States& from, StateId state, std::unordered_map<StateId, StateId>& copies);
  std::size_t bytes() const { return bytes_; }

 private:
  struct Hash {
    std::size_t operator()(const Readings& readings) const;
  };

  std::unordered_map<Readings, StateId, Hash> ids_;
  std::vector<const Readings*> readings_;
  std::vector<std::unique_ptr<std::array<StateId, 256>>> successors_;
  std::map<std::vector<StateId>, StateId> unions_;
  std::size_t bytes_ = 0;
};

}  // namespace diemux::grammar
