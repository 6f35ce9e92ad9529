#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "daemon/bench/prompts.h"

namespace diemux::bench {
namespace {

using Json = nlohmann::ordered_json;

// A reply of one token has no rate.
double ratio(double a, double b) {
  return b > 0 ? a / b : 0;
}

double tokens_per_step(const PromptRow& row) {
  return ratio(static_cast<double>(row.tokens), static_cast<double>(row.steps));
}

}  // namespace

std::string as_json(const PromptResults& results) {
  Json json{{"model", results.model},
            {"rig", rig::name_of(results.rig.kind)},
            {"backend", rig::name_of(results.rig.backend)},
            {"device", results.device},
            {"dies", results.dies},
            {"speculation", results.drafters},
            {"prompts", Json::array()}};
  for (const PromptRow& row : results.rows) {
    json["prompts"].push_back({{"prompt_tokens", row.prompt_tokens},
                               {"reply_tokens", row.reply_tokens},
                               {"tokens_per_s", row.tokens_per_s},
                               {"plain_tokens_per_s", row.plain_tokens_per_s},
                               {"gain", ratio(row.tokens_per_s, row.plain_tokens_per_s)},
                               {"tokens_per_step", tokens_per_step(row)},
                               {"draft_n", row.drafts.drafted},
                               {"draft_n_accepted", row.drafts.accepted}});
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string as_text(const PromptResults& results) {
  std::string text =
      fmt::format("{}\nrig {}, backend {} ({}), {} die{}, speculation: {}\n", results.model,
                  rig::name_of(results.rig.kind), rig::name_of(results.rig.backend), results.device,
                  results.dies, results.dies == 1 ? "" : "s", results.drafters);
  text += "\nprompt   reply   tokens/s    without    gain   tokens a step   guesses right\n";
  for (const PromptRow& row : results.rows) {
    text += fmt::format("{:6}{:8}{:11.1f}{:11.1f}{:8.2f}{:16.2f}   {} of {}\n", row.prompt_tokens,
                        row.reply_tokens, row.tokens_per_s, row.plain_tokens_per_s,
                        ratio(row.tokens_per_s, row.plain_tokens_per_s), tokens_per_step(row),
                        row.drafts.accepted, row.drafts.drafted);
  }
  return text;
}

}  // namespace diemux::bench
