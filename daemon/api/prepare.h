#pragma once

// From a query to something that an engine can run.

#include <cstdint>

#include "daemon/api/query.h"
#include "daemon/engine/job.h"
#include "daemon/service/language.h"
#include "model/chat/reply_parser.h"

namespace diemux::api {

struct ModelTraits {
  const service::Language& language;
  std::uint32_t vocabulary = 0;
  std::uint32_t context = 0;
  kernels::Sampling sampling;  // For what a query leaves open.
};

struct Prepared {
  engine::Job job;
  chat::ReplyParser reply_parser;
};

// Throws TooLong, chat::Unfit or text::InputError. Can take seconds, so it does not belong on the
// event loop; it heeds the thread's work::Budget.
Prepared prepare(const Query& query, const ModelTraits& model);

}  // namespace diemux::api
