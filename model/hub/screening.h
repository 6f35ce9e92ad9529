#pragma once

// Refuses a GGUF that cannot run as soon as its header has arrived, before its weights have.

#include <string>

#include "model/hub/name.h"

namespace diemux::hub {

class Unrunnable : public Error {
 public:
  using Error::Error;
};

// `fd` holds the start of the file `name`. False while the header is not all there. Throws
// Unrunnable. A header that is damaged passes, since the checksum will say whose fault that is.
bool screen_header(int fd, const std::string& name);

}  // namespace diemux::hub
