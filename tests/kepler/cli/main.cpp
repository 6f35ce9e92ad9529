// What scripts/kepler-sim runs.

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <map>
#include <stdexcept>

#include "kernels/ops/step.h"
#include "tests/kepler/calibration/calibration.h"
#include "tests/kepler/tool/check.h"
#include "tests/kepler/tool/speed.h"

namespace diemux::kepler {
namespace {

void add_speed_options(CLI::App& command, SpeedOptions& options) {
  command.add_option("--model", options.model, "A GGUF file, which may be sparse")->required();
  CLI::Option* rows =
      command.add_option("--rows", options.rows, "Generated rows, each another user's; 0 for none")
          ->check(CLI::Range(0U, kernels::kMaxSpans));
  command.add_option("--drafts", options.drafts, "Guesses after one user's row, with any MTP head")
      ->check(CLI::Range(0U, kernels::kMaxDrafts))
      ->excludes(rows);
  command.add_option("--routes", options.routes, "Rows this far apart choose the same experts")
      ->check(CLI::PositiveNumber);
  command.add_option("--chunk", options.chunk, "Prompt rows; 0 for none")
      ->check(CLI::Range(0, 2048));
  command.add_option("--depth", options.depth, "Earlier tokens")->check(CLI::Range(0, 1 << 18));
  command.add_option("--ranks", options.division.ranks, "Time the last of this many, on x1 links")
      ->check(CLI::IsMember({1, 2, 4, 8}));
  using kernels::OutputCut;
  const std::map<std::string, OutputCut> cuts{
      {"rows", OutputCut::kByRows}, {"none", OutputCut::kUncut}, {"slices", OutputCut::kBySlices}};
  command.add_option("--output-cut", options.division.output_cut, "Of the product after attention")
      ->transform(CLI::CheckedTransformer(cuts));
  command.add_option("--kv", options.kv)->check(CLI::IsMember({"f16", "f32", "q8_0"}));
  command.add_option("--profile", options.profiled_kernel, "List this kernel's waits");
  command.add_flag("--json", options.json);
}

int run(int argc, char** argv) {
  CLI::App app("Runs the kernels' sm_37 machine code on the CPU", "kepler-sim");
  app.require_subcommand(1);
  std::vector<std::string> cases;
  CLI::App& checking = *app.add_subcommand("check", "Run selftest cases");
  checking.add_option("cases", cases, "All, if none is named");
  SpeedOptions options;
  CLI::App& speed = *app.add_subcommand("speed", "Time a model's steps on a modelled K80");
  add_speed_options(speed, options);
  CLI::App& calibrate = *app.add_subcommand("calibrate", "Compare with published measurements");
  std::vector<std::string> settings;
  for (CLI::App* command : {&speed, &calibrate}) {
    command->add_option("--set", settings, "Change a parameter of the model: NAME=VALUE");
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  for (const std::string& setting : settings) options.parameters.set(setting);
  if (checking) return check(cases) ? 0 : 1;
  speed ? report_speed(options) : report_calibration(options.parameters);
  return 0;
}

}  // namespace
}  // namespace diemux::kepler

int main(int argc, char** argv) try {
  return diemux::kepler::run(argc, argv);
} catch (const std::invalid_argument& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 2;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
