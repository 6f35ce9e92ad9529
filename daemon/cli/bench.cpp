#include "daemon/bench/bench.h"

#include <iostream>
#include <memory>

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
  bench::validate(arguments.bench);
  launch::check_speculation(arguments.bench.model);
  const launch::Grants grants{.models = launch::sources_of(arguments.bench.model)};
  return launch::run_server(arguments.rig, grants, [&](launch::Session& session) {
    const bench::Results results = bench::run(session, arguments.bench);
    std::cout << (arguments.json ? bench::as_json(results) : bench::as_text(results));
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
       "Alternate SETTING=a,b: overlap, pipeline, early-swap or graphs (on,off), kv, or chunk"},
      {"--brief", &bench.brief, "Leave out the ceilings and the stages"},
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
