#include "daemon/api/retrieval/collector.h"

#include <fmt/core.h>

#include "daemon/api/prepare.h"

namespace diemux::api::retrieval {

Parsed to_collect(Query query, std::unique_ptr<Collector> collector) {
  if (!query.passages.value().texts.empty()) return {std::move(query), std::move(collector)};
  return {.query = std::move(query),
          .answer = [shared = std::shared_ptr(std::move(collector))](const Query& asked,
                                                                     const ModelTraits& model) {
            prepare(asked, model);  // It refuses a model of the wrong kind.
            return shared->answer(model.name, 0);
          }};
}

std::string name_in_list(const char* list, chat::Part part, std::size_t index) {
  return part == chat::Part::kPrompt ? fmt::format("{}[{}]", list, index) : usual_name_of(part);
}

std::string describe_excess(const TooLong& excess) {
  return fmt::format(
      "This model's maximum context length is {} tokens. However, passage {} of the request "
      "resulted in {} "
      "{}. Nothing is cut off, so split the text into shorter passages.",
      excess.context, excess.index, excess.amount, excess.unit);
}

}  // namespace diemux::api::retrieval
