#include <nlohmann/json.hpp>
#include <utility>

#include "daemon/api/llama/llama.h"
#include "daemon/api/openai/openai.h"
#include "daemon/api/openai/printer.h"
#include "daemon/api/printing.h"
#include "daemon/api/reading.h"

namespace diemux::api::llama {
namespace {

class InfillPrinter : public EventPrinter<InfillPrinter> {
 public:
  explicit InfillPrinter(bool stream) : stream_(stream) {}

  void take(const reply::Progress& progress) {
    model_ = progress.model;
    if (stream_ && !std::exchange(is_streaming_, true)) begin_stream(client());
  }

  void take(const reply::Text& text) {
    if (is_streaming_) return send_data(client(), {{"content", text.text}, {"stop", false}});
    content_ += text.text;
  }
  void take(const reply::StoppedAt& stop) { stop_string_ = stop.text; }
  void take(const reply::Usage& usage) { usage_ = usage; }

  void take(reply::End end) {
    const Json last = {{"content", content_},
                       {"stop", true},
                       {"model", model_},
                       {"stop_type", end == reply::End::kLength       ? "limit"
                                     : end == reply::End::kStopString ? "word"
                                                                      : "eos"},
                       {"stopping_word", stop_string_},
                       {"truncated", false},
                       {"tokens_evaluated", usage_.prompt_tokens},
                       {"tokens_cached", usage_.cached_tokens},
                       {"tokens_predicted", usage_.generated_tokens},
                       {"timings", timings_object(usage_)}};
    if (!is_streaming_) return client().respond(json_response(last));
    send_data(client(), last);
    client().end();
  }

  void take(const reply::Failure& failure) {
    const http::Response refusal = openai::refusal(failure.error);
    if (!is_streaming_) return client().respond(refusal);
    client().write("data: " + refusal.body + "\n");
    client().end();
  }

 private:
  bool stream_;
  bool is_streaming_ = false;
  std::string model_;
  std::string content_;
  std::string stop_string_;
  reply::Usage usage_;
};

Gap read_gap(const Fields& body) {
  Gap gap{.before = body.required_text("input_prefix") + body.text("prompt").value_or(""),
          .after = body.required_text("input_suffix")};
  if (!body.has("input_extra")) return gap;
  for (const Fields& file : body.objects("input_extra")) {
    gap.surroundings.push_back(
        {file.text("filename").value_or("other"), file.required_text("text")});
  }
  return gap;
}

Parsed parse(const Fields& body) {
  // An editor always names its samplers, and cannot be told others.
  reject_other_samplers(body, {"samplers"});
  Query query{.model = body.text("model").value_or(""), .options = read_sampling(body)};
  query.options.max_tokens = read_token_limit(body, {"n_predict", "max_tokens"});
  query.options.stop_strings = read_stop_strings(body, "stop");
  if (const auto ms = body.integer("t_max_predict_ms", -1, INT32_MAX); ms > 0) {
    query.options.patience_s = 1e-3 * static_cast<double>(*ms);
  }
  query.inputs.emplace_back(read_gap(body));
  return {std::move(query), std::make_unique<InfillPrinter>(body.flag("stream").value_or(false))};
}

}  // namespace

const Dialect kInfill{parse, openai::name_of, openai::describe, openai::refusal};

}  // namespace diemux::api::llama
