// Prometheus's text format.

#include <fmt/core.h>

#include <map>

#include "daemon/api/refusals.h"
#include "daemon/api/reports.h"
#include "daemon/logging/logging.h"
#include "model/text/utf8.h"

namespace diemux::api {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string escaped;
  for (const char c : text::valid_utf8(value)) {
    if (c == '\\' || c == '"' || c == '\n') escaped += '\\';
    escaped += c == '\n' ? 'n' : c;
  }
  return fmt::format("{}=\"{}\"", name, escaped);
}

// Keeps each family's samples together, as the format demands.
class Exposition {
 public:
  // A name that ends in _total is a counter's; any other is a gauge's.
  template <typename Number>
  void add(const std::string& name, std::string_view help, const std::string& labels,
           Number value) {
    family(name, name.ends_with("_total") ? "counter" : "gauge", help) +=
        fmt::format("diemux_{}{} {}\n", name, labels.empty() ? "" : "{" + labels + "}", value);
  }

  void add(const std::string& name, std::string_view help, const std::string& labels,
           const service::Histogram& histogram) {
    std::string& text = family(name, "histogram", help);
    for (std::size_t i = 0; i < histogram.within.size(); ++i) {
      text += fmt::format("diemux_{}_bucket{{{},le=\"{}\"}} {}\n", name, labels,
                          service::Histogram::kBoundsS.at(i), histogram.within.at(i));
    }
    text += fmt::format(
        "diemux_{0}_bucket{{{1},le=\"+Inf\"}} {2}\ndiemux_{0}_sum{{{1}}} {3}\n"
        "diemux_{0}_count{{{1}}} {2}\n",
        name, labels, histogram.count, histogram.sum_s);
  }

  std::string text() const {
    std::string all;
    for (const auto& family : families_) all += family.second;
    return all;
  }

 private:
  std::string& family(const std::string& name, std::string_view type, std::string_view help) {
    std::string& text = families_[name];
    if (text.empty()) {
      text = fmt::format("# HELP diemux_{0} {1}\n# TYPE diemux_{0} {2}\n", name, help, type);
    }
    return text;
  }

  std::map<std::string, std::string> families_;
};

void add_requests(Exposition& out, const std::string& model, const char* outcome,
                  std::uint64_t count) {
  out.add("requests_total", "Requests that have ended.", model + "," + label("outcome", outcome),
          count);
}

void add_usage(Exposition& out, const std::string& model, const service::Usage& usage) {
  add_requests(out, model, "completed", usage.completed);
  add_requests(out, model, "abandoned", usage.abandoned);
  add_requests(out, model, "failed", usage.failed);
  add_requests(out, model, "refused", usage.refused);
  out.add("prompt_tokens_total", "Tokens of the prompts that were started.", model,
          usage.prompt_tokens);
  out.add("cached_tokens_total", "Prompt tokens found in the cache.", model, usage.cached_tokens);
  out.add("generated_tokens_total", "Tokens of replies.", model, usage.generated_tokens);
  out.add("queue_wait_seconds", "From a request's arrival to its start.", model, usage.queue_wait);
  out.add("time_to_first_token_seconds", "From a request's arrival to its first token.", model,
          usage.first_token);
}

void add_engine(Exposition& out, const std::string& model, const service::ModelStatus& status) {
  const engine::SchedulerCounts& counts = status.counts;
  out.add("model_ready", "1 if the model is on its dies.", model,
          status.state == service::ModelState::kReady ? 1 : 0);
  out.add("requests_running", "Requests on the dies.", model, counts.running);
  out.add("requests_waiting", "Requests in the queue.", model, counts.waiting);
  out.add("kv_pages", "Pages of 256 tokens in the KV pool.", model, counts.pages);
  out.add("kv_pages_held", "Pages that running requests hold.", model, counts.pages_held);
  out.add("steps_total", "Steps sent through the dies.", model, counts.steps);
  out.add("prefill_rows_total", "Prompt rows sent through the dies.", model, counts.prefill_rows);
  out.add("decode_rows_total", "Reply rows sent through the dies.", model, counts.decode_rows);
  out.add("drafted_tokens_total", "Guessed tokens that were given a row.", model,
          counts.drafts.drafted);
  out.add("accepted_draft_tokens_total", "Guessed tokens that proved right.", model,
          counts.drafts.accepted);
  out.add("preemptions_total", "Requests sent back to the queue for lack of pages.", model,
          counts.preemptions);
  out.add("faults_total", "Lost dies and damaged steps.", model, counts.faults);
  out.add("resumptions_total", "Running requests sent back to the queue by a fault or a move.",
          model, counts.resumptions);
}

void add_die(Exposition& out, const std::string& model, const rig::RigDie& die,
             const pipeline::DieCounters& counters) {
  const std::string labels = fmt::format("{},{},{}", label("die", std::to_string(die.index)),
                                         label("address", die.address), model);
  out.add("die_busy_seconds_total", "Time spent on steps.", labels, counters.busy_seconds);
  out.add("die_memory_bytes", "Memory free with no model loaded.", labels, die.free_bytes);
  out.add("die_allocated_bytes", "Memory that the model takes.", labels, counters.allocated_bytes);
  out.add("die_link_bytes_total", "Bytes of steps that have crossed the link.", labels,
          counters.link_bytes + counters.extra_link_bytes);
  out.add("die_swaps_total", "Moves of the slot to the die.", labels, counters.swaps);
  if (!counters.temperature_c) return;
  out.add("die_temperature_celsius", "The latest reading.", labels, *counters.temperature_c);
  out.add("die_slowed", "1 while the die is slowed for its heat.", labels, counters.slowed ? 1 : 0);
  out.add("die_last_xid", "The driver's last critical error, or 0.", labels, counters.xid);
}

}  // namespace

http::Response get_metrics(const http::Request& /*request*/, service::Fleet& fleet) {
  Exposition out;
  for (const auto& model : fleet.models()) {
    const std::string name = label("model", model->settings().name);
    const service::ModelStatus status = model->status();
    add_usage(out, name, model->usage);
    add_engine(out, name, status);
    for (const pipeline::DieCounters& die : status.dies) {
      add_die(out, name, fleet.rig().info().die(die.die), die);
    }
  }
  if (const std::uint64_t count = refusals_without_model()) {
    add_requests(out, label("model", ""), "refused", count);
  }
  const rig::SlotCounters slot = fleet.rig().slot_counters();
  out.add("swaps_total", "Moves of the slot.", "", slot.swaps);
  out.add("swap_seconds_total", "Time spent moving the slot.", "", slot.swap_seconds);
  out.add("longest_swap_seconds", "The slowest move of the slot.", "", slot.longest_swap_seconds);
  out.add("log_lines_dropped_total", "Lines that stderr had no room for.", "",
          logging::dropped_lines());
  return {.body = out.text(), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace diemux::api
