#pragma once

// What an API has to supply: a parser, a printer, and its words for errors.

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "daemon/api/error.h"
#include "daemon/api/fields.h"
#include "daemon/api/query.h"
#include "daemon/api/reply.h"
#include "daemon/http/message.h"

namespace diemux::api {

// Writes one reply, whole or streamed as its client asked.
class Printer {
 public:
  virtual ~Printer() = default;
  // The events of one call became known together, so a stream may send them as one.
  virtual void print(std::span<const reply::Event> events, http::Responder& client) = 0;
};

struct ModelTraits;

struct Parsed {
  Query query;
  std::unique_ptr<Printer> printer;
  // In place of a printer, for an answer that needs the model's tokenizer but none of its dies.
  std::function<http::Response(const Query&, const ModelTraits&)> answer;
};

// Of one route.
struct Dialect {
  // Throws Error.
  Parsed (*parse)(const Fields& body);
  // The path of the field that a part came from.
  std::string (*name_of)(chat::Part part, std::size_t index);
  std::string (*describe)(const TooLong& excess);
  http::Response (*refusal)(const Error& error);
};

// For a dialect's name_of(): the field that most APIs have for a part, without any index.
std::string usual_name_of(chat::Part part);

// The exception that is being handled, with the dialect's names for what it blames.
Error current_error(const Dialect& dialect);

}  // namespace diemux::api
