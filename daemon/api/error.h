#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "daemon/http/message.h"

namespace diemux::api {

// An answer in the shape of OpenAI's errors.
class Error : public std::runtime_error {
 public:
  // `param` is the request's field at fault, and `code` a name for programs to test.
  Error(unsigned status, const std::string& message, std::string param = "", std::string code = "")
      : std::runtime_error(message),
        status_(status),
        param_(std::move(param)),
        code_(std::move(code)) {}

  std::string body() const;
  http::Response response() const;

 private:
  unsigned status_;
  std::string param_;
  std::string code_;
};

}  // namespace diemux::api
