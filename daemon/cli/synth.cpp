#include "model/synth/synth.h"

#include <iostream>
#include <memory>

#include "daemon/cli/command.h"
#include "model/hub/progress.h"

namespace diemux::cli {
namespace {

struct Arguments {
  synth::Request request;
  std::string out;
};

int run(const Arguments& arguments) {
  const hub::OnProgress show = hub::progress_on_stderr();
  synth::Request request = arguments.request;
  request.on_progress = [&](std::uint64_t done_bytes, std::uint64_t total_bytes) {
    show({"writing " + request.shape, done_bytes, total_bytes});
  };
  try {
    synth::write_model(request, arguments.out);
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
  std::cout << arguments.out << '\n';
  return kExitSuccess;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  synth::Request& request = arguments->request;
  return {
      "synth",
      "Write a GGUF with a real model's shapes and random weights",
      {
          {"--shape", &request.shape, "The model to imitate", true, synth::shape_names()},
          {"--quant", &request.quant, "A type or a stock mix (default: Q8_0)", false,
           synth::quant_names()},
          {"--out", &arguments->out, "The file to write", true},
          {"--layers", &request.layers, "Another number of layers"},
          {"--seed", &request.seed, "Chooses the weights (default: 0)"},
          {"--pure", &request.pure, "With Q4_0: for the head too, where the stock mix has Q6_K"},
          {"--sparse", &request.sparse, "Zero weights that take no disk space, for `plan`"},
      },
      [arguments] { return run(*arguments); },
  };
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
