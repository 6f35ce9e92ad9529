#pragma once

// From one of a query's inputs to tokens.

#include <cstdint>
#include <string>

#include "daemon/api/query.h"
#include "daemon/service/card.h"
#include "daemon/service/language.h"

namespace diemux::api {

struct ModelTraits {
  const service::Language& language;
  std::uint32_t vocabulary = 0;
  std::uint32_t context = 0;
  kernels::Sampling sampling;  // For what a query leaves open.
  std::string name;
  service::Description description;
};

// More than this cannot fit in the context, and is refused without being tokenized.
std::size_t max_text_bytes(std::uint32_t context);

// It may be longer than the context. Throws TooLong for far more, chat::Unfit or text::InputError.
// Can take seconds, so it does not belong on the event loop; it heeds the thread's work::Budget.
chat::Prompt prompt_of(const Input& input, const Options& options, const ModelTraits& model);

}  // namespace diemux::api
