#include "daemon/api/refusals.h"

#include <spdlog/spdlog.h>

#include "model/gguf/io.h"

namespace diemux::api {
namespace {

std::uint64_t without_model = 0;

}  // namespace

void note_refusal(const service::Fleet& fleet, service::ServedModel* model, std::string_view route,
                  const Error& error) {
  const std::optional<service::Lobby::Entry> entry = fleet.lobby().choose("");
  const auto only = entry ? fleet.find(entry->card.name) : nullptr;
  if (model == nullptr) model = only.get();
  ++(model != nullptr ? model->usage.refused : without_model);
  // Both may quote the client.
  spdlog::info("{}{} refused with {}: {}", model != nullptr ? model->settings().name + ": " : "",
               route.empty() ? "a request" : gguf::printable(route), error.status,
               gguf::printable(error.what()));
}

std::uint64_t refusals_without_model() {
  return without_model;
}

}  // namespace diemux::api
