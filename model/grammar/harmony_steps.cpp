// The headers of Harmony's messages. A reply may reason, then announce a call, and ends with one
// call or with the final message.

#include "model/chat/marks.h"
#include "model/grammar/machine.h"

namespace diemux::grammar {

using chat::kHarmonyChannel;
using chat::kHarmonyConstrain;

StateId Machine::harmony_reply() {
  StateId start = harmony_answer();
  if (grammar_.allows_prose) start = states_.any_of({start, harmony_aside("commentary", start)});
  return states_.any_of({start, harmony_aside("analysis", start)});
}

StateId Machine::harmony_answer() {
  const StateId text = grammar_.allows_prose ? prose()
                       : grammar_.answer     ? start_of_value(*grammar_.answer)
                                             : kDead;
  const StateId final = literal(kHarmonyChannel, literal("final", harmony_body(text)));
  if (grammar_.tools.empty()) return final;
  const StateId recipient = literal(" to=functions.", call_head());
  const StateId channel =
      states_.any_of({literal("commentary", recipient), literal("analysis", recipient)});
  return states_.any_of({final, recipient, literal(kHarmonyChannel, channel)});
}

// A message of free text that another follows.
StateId Machine::harmony_aside(std::string_view channel, StateId next) {
  const StateId text = state_of({.kind = Frame::Kind::kThought},
                                literal(chat::kHarmonyStart, literal("assistant", next)));
  return literal(kHarmonyChannel, literal(channel, literal(chat::kHarmonyMessage, text)));
}

// From after the tool's name, which may have come before the channel.
StateId Machine::harmony_arguments(NodeId arguments) {
  const StateId body = harmony_body(value(arguments, 0, end()));
  return maybe({kHarmonyChannel, "commentary"}, body);
}

// From where a header may name the type of its body.
StateId Machine::harmony_body(StateId after) {
  const StateId body = literal(chat::kHarmonyMessage, after);
  return states_.any_of({maybe({" json"}, body), maybe({kHarmonyConstrain, "json"}, body),
                         maybe({" ", kHarmonyConstrain, "json"}, body)});
}

}  // namespace diemux::grammar
