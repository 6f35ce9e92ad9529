#pragma once

// Finds the model that a request is for.

#include <memory>
#include <string>

#include "daemon/api/job.h"
#include "daemon/service/fleet.h"

namespace diemux::api {

struct Assignment {
  std::shared_ptr<service::ServedModel> model;  // First, so that it outlives the job.
  Job job;
};

// Throws Error. For any thread, and as slow as read_job().
Assignment assign(Route route, const std::string& body, const service::Fleet& fleet);

// Throws Error unless the model takes requests.
service::ModelStatus require_ready(const service::ServedModel& model);
// Throws Error, listing the models, unless `name` stands for one.
std::shared_ptr<service::ServedModel> require_model(const service::Fleet& fleet,
                                                    const std::string& name);

}  // namespace diemux::api
