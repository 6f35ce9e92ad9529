#pragma once

#include <cstddef>
#include <stdexcept>

#include "model/work/budget.h"

namespace diemux::grammar {

// A schema, or a part of one, that cannot be enforced. The message says why.
class Unenforceable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class TooCostly : public Unenforceable {
 public:
  TooCostly() : Unenforceable("compiling it takes more than 32 MiB") {}
};

// What compiling one request's schemas may take. It counts the bytes that are kept or copied, so
// it bounds the time too, and a schema gets the same answer on any host.
class Allowance {
 public:
  void spend(std::size_t bytes) {
    work::check();
    if (bytes > left_) throw TooCostly();
    left_ -= bytes;
  }

 private:
  std::size_t left_ = 32 << 20;
};

}  // namespace diemux::grammar
