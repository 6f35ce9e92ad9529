#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "daemon/api/openai/printer.h"

namespace diemux::api::openai {

// The value of a choice's `logprobs`.
Json logprobs_object(Route route, std::span<const reply::Logprobs> tokens);

// The same for a whole reply, which can take a hundred megabytes. Each token is printed as it
// comes, and the text is kept in pieces, so that no moment's work grows with the reply.
class PrintedLogprobs {
 public:
  explicit PrintedLogprobs(Route route) : route_(route) {}

  void add(const reply::Logprobs& token);
  std::vector<std::string> take();

 private:
  Route route_;
  std::vector<std::vector<std::string>> lists_;  // The pieces of each of the object's lists.
};

}  // namespace diemux::api::openai
