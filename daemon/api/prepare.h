#pragma once

// From a query to something that an engine can run.

#include <vector>

#include "daemon/api/choice.h"
#include "daemon/api/prompt.h"

namespace diemux::api {

struct Prepared {
  engine::Job job;
  Choice choice;
};

// One for each of the query's choices. Throws and takes time as prompt_of() does.
std::vector<Prepared> prepare(const Query& query, const ModelTraits& model);

}  // namespace diemux::api
