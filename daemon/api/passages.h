#pragma once

// From passages to jobs for a model that embeds or reranks.

#include <vector>

#include "daemon/api/prepare.h"

namespace diemux::api {

// Throws and takes time as prompt_of() does. No text is ever cut to fit.
std::vector<Prepared> prepare_passages(const Passages& passages, const ModelTraits& model);

}  // namespace diemux::api
