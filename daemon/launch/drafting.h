#pragma once

// From a user's choice of speculation to a model with its drafter, and to a scheduler's settings.

#include <memory>
#include <string>

#include "daemon/engine/scheduler.h"
#include "daemon/launch/options.h"
#include "daemon/pipeline/deployment.h"

namespace diemux::launch {

// `head` is a separate file with the model's MTP head, and `draft` the file of --draft. Either may
// be null. Throws gguf::Error if a drafter that was asked for cannot be had.
arch::Model with_drafter(const arch::Model& model, const ModelOptions& options,
                         std::shared_ptr<const gguf::File> head,
                         const std::shared_ptr<const gguf::File>& draft);

// As --speculate has it.
std::string name_of(arch::DrafterKind kind);
// As "lookup and mtp", or "off".
std::string drafter_names(const arch::Model& model, const split::Plan& plan,
                          const ModelOptions& options);
// Logs them, and a head that found no room.
void announce_drafters(const arch::Model& model, const split::Plan& plan,
                       const ModelOptions& options);

// The limits on requests are left to the caller.
engine::SchedulerSettings scheduler_settings(const pipeline::Deployment& deployment,
                                             const ModelOptions& options);

}  // namespace diemux::launch
