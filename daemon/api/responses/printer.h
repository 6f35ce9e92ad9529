#pragma once

#include <map>
#include <memory>
#include <string>

#include "daemon/api/dialect.h"

namespace diemux::api::responses {

// A tool, as the client knows it.
struct ToolForm {
  std::string name;
  std::string space;  // Its namespace, if any.
  bool is_custom = false;
};

struct Delivery {
  bool stream = false;
  std::map<std::string, ToolForm> tools;  // By the names that the model sees.
  json::Shared settings;                  // The request's fields that a response repeats.
};

std::unique_ptr<Printer> make_printer(Delivery delivery);

}  // namespace diemux::api::responses
