#include "daemon/bench/bench.h"

#include <iostream>
#include <memory>

#include "daemon/bench/prompt_file.h"
#include "daemon/bench/prompts.h"
#include "daemon/cli/model_options.h"
#include "daemon/launch/launch.h"
#include "daemon/launch/speculation_options.h"

namespace diemux::cli {
namespace {

struct Arguments {
  launch::RigOptions rig;
  bench::Options bench;
  bool json = false;
};

int run(const Arguments& arguments) {
  launch::check_speculation(arguments.bench.model);
  bench::validate(arguments.bench);
  const launch::Grants grants{.models = launch::sources_of(arguments.bench.model)};
  const std::string& path = arguments.bench.prompts;
  if (!path.empty() && arguments.rig.sim_timed) {
    throw UsageError("timed dies write no text to guess; see `diemux forecast --accept`");
  }
  // Read here, since the server may not have the right, and parsed there.
  const std::string prompts = path.empty() ? "" : bench::read_prompt_file(path);
  return launch::run_server(arguments.rig, grants, [&](launch::Session& session) {
    const auto print = [&](const auto& results) {
      std::cout << (arguments.json ? bench::as_json(results) : bench::as_text(results));
    };
    path.empty() ? print(bench::run(session, arguments.bench))
                 : print(bench::run_prompts(session, arguments.bench, prompts));
    if (!std::cout.flush()) throw std::runtime_error("cannot write the results");
    return kExitSuccess;
  });
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  bench::Options& bench = arguments->bench;
  std::vector<Option> options{
      {"--prompt", &bench.prompt, "Tokens of each timed prefill (default 512; 0 for none)"},
      {"--generate", &bench.generate, "Tokens of each timed decode (default 128; 0 for none)"},
      {"--depths", &bench.depths, "Tokens already in the context, as 0,1024,32768 (default 0)"},
      {"--users", &bench.users, "Users decoding at once, as 1,4 (default 1)"},
      {"--die-counts", &bench.die_counts, "Load on each of these numbers of dies, as 1,2,4"},
      {"--repeat", &bench.repeat, "Timed runs of each measurement (default 3)"},
      {"--chunk", &bench.chunk, "The most prompt tokens in a step (default 512)"},
      {"--ab", &bench.ab,
       "Alternate SETTING=a,b: overlap, standby, pipeline, early-swap or graphs (on,off), kv, or "
       "chunk"},
      {"--brief", &bench.brief, "Leave out the ceilings and the stages"},
      {"--prompts", &bench.prompts,
       "Time replies to this file's prompts, one a line, with speculation and without"},
      {"--temperature", &bench.temperature, "Of those replies (default 0)"},
      {"--json", &arguments->json, "Print JSON"},
  };
  add_model_options(options, bench.model);
  add_rig_options(options, arguments->rig);
  return {"bench", "Measure prefill and decode speed", options,
          [arguments] { return run(*arguments); }};
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
