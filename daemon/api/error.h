#pragma once

// Why a request gets no reply. Its dialect decides how that looks.

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "model/chat/unfit.h"

namespace diemux::api {

struct Error : std::runtime_error {
  Error(unsigned http_status, const std::string& message, std::string path = "",
        std::string name = "")
      : std::runtime_error(message),
        status(http_status),
        param(std::move(path)),
        code(std::move(name)) {}

  unsigned status;
  std::string param;  // The client's field at fault. What lies below the dialects names none.
  std::string code;   // For programs to test.
};

// Clients recognise their own API's words for this, and shorten their history.
struct TooLong : std::exception {
  TooLong(chat::Part input, std::size_t size, const char* size_unit, std::uint32_t limit,
          std::size_t place = 0)
      : part(input), amount(size), unit(size_unit), context(limit), index(place) {}

  chat::Part part;
  std::size_t amount;
  const char* unit;  // "tokens", unless the input was too large to be tokenized.
  std::uint32_t context;
  std::size_t index;  // Among several passages.
};

// The message lists the models that there are.
struct UnknownModel : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace diemux::api
