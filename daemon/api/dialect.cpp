#include "daemon/api/dialect.h"

#include "daemon/api/client_work.h"

namespace diemux::api {

std::string usual_name_of(chat::Part part) {
  using enum chat::Part;
  switch (part) {
    case kModel:
      return "model";
    case kPrompt:
      return "prompt";
    case kMessages:
    case kCalls:
    case kResult:
      return "messages";
    case kTools:
    case kToolName:
      return "tools";
    case kToolChoice:
      return "tool_choice";
    case kVariables:
      return "chat_template_kwargs";
    case kEffort:
      return "reasoning_effort";
    case kBiases:
    case kBias:
      return "logit_bias";
    case kStopStrings:
      return "stop";
    case kIgnoreStop:
      return "ignore_eos";
  }
  return "";
}

Error current_error(const Dialect& dialect) {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const UnknownModel& error) {
    return {404, error.what(), dialect.name_of(chat::Part::kModel, 0), "model_not_found"};
  } catch (const TooLong& excess) {
    return {400, dialect.describe(excess), dialect.name_of(excess.part, excess.index),
            "context_length_exceeded"};
  } catch (const chat::Unfit& error) {
    return field_error(dialect.name_of(error.part(), error.index()), error.what());
  } catch (const text::InputError& error) {
    return {400, error.what()};
  } catch (const std::bad_alloc&) {
    return {503, kOutOfMemory, "", "out_of_memory"};
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

}  // namespace diemux::api
