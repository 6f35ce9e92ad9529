#include "model/synth/synth.h"

#include <iostream>
#include <memory>

#include "daemon/cli/command.h"
#include "model/hub/progress.h"

namespace diemux::cli {
namespace {

struct Arguments {
  synth::Blueprint blueprint;
  std::string out;
};

int run(const Arguments& arguments) {
  const hub::OnProgress show = hub::progress_on_stderr();
  synth::Blueprint blueprint = arguments.blueprint;
  blueprint.on_progress = [&](std::uint64_t done_bytes, std::uint64_t total_bytes) {
    show({"writing " + blueprint.shape, done_bytes, total_bytes});
  };
  try {
    synth::write_model(blueprint, arguments.out);
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
  std::cout << arguments.out << '\n';
  return kExitSuccess;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  synth::Blueprint& blueprint = arguments->blueprint;
  return {
      "synth",
      "Write a GGUF with a real model's shapes and random weights",
      {
          {"--shape", &blueprint.shape, "The model to imitate", true, synth::shape_names()},
          {"--quant", &blueprint.quant, "A type or a stock mix (default: Q8_0)", false,
           synth::quant_names()},
          {"--out", &arguments->out, "The file to write", true},
          {"--layers", &blueprint.layers, "Another number of layers"},
          {"--mtp", &blueprint.mtp, "With a qwen35 shape: add the head that drafts tokens"},
          {"--seed", &blueprint.seed, "Chooses the weights (default: 0)"},
          {"--pure", &blueprint.pure, "With Q4_0: for the head too, where the stock mix has Q6_K"},
          {"--sparse", &blueprint.sparse, "Zero weights that take no disk space, for `plan`"},
      },
      [arguments] { return run(*arguments); },
  };
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
