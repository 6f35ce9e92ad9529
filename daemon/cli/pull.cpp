#include <fmt/core.h>

#include <filesystem>
#include <iostream>
#include <memory>

#include "daemon/cli/command.h"
#include "daemon/cli/open_model.h"
#include "daemon/cli/unprivileged.h"
#include "model/convert/convert.h"
#include "model/hub/name.h"
#include "model/hub/progress.h"

namespace diemux::cli {
namespace {

struct Arguments {
  std::string model;
  std::string named_model;
  std::string quant;
  std::string out;
  bool update = false;
};

// This process opens the files and names the result; only its child reads them.
int convert_folder(const std::string& path, const Arguments& arguments) {
  if (arguments.out.empty()) throw UsageError(path + " is a folder: give --out FILE to convert it");
  const std::string quant =
      arguments.quant.empty() ? convert::kDefaultQuant : hub::upper_case(arguments.quant);
  if (!convert::can_convert_to(quant))
    throw UsageError(fmt::format("--quant takes {}", convert::kQuantChoices));
  const convert::Checkpoint checkpoint(gguf::Folder(path), std::filesystem::canonical(path));
  gguf::PendingFile file(arguments.out);
  const bool converted = run_unprivileged([&] {
    const hub::OnProgress show = hub::progress_on_stderr();
    convert::convert(
        checkpoint, quant, file,
        [&](std::uint64_t done_bytes, std::uint64_t total_bytes) {
          show({"converting to " + quant, done_bytes, total_bytes});
        },
        hub::warn_on_stderr);
  });
  if (!converted) return kExitFailure;
  file.commit();
  std::cout << arguments.out << '\n';
  return kExitSuccess;
}

int run(const Arguments& arguments) {
  if (arguments.model.empty() == arguments.named_model.empty())
    throw UsageError("name one model, as in: diemux pull hf:OWNER/REPO");
  const std::string model = arguments.model + arguments.named_model;
  std::error_code unreadable;
  if (!hub::is_hub_name(model) && std::filesystem::is_directory(model, unreadable))
    return convert_folder(model, arguments);
  if (!arguments.out.empty() || !arguments.quant.empty()) {
    throw UsageError(
        fmt::format("--out and --quant are for a checkpoint folder, and {} is not one; on the hub, "
                    "use hf:OWNER/REPO:QUANT",
                    model));
  }
  std::cout << open_model(with_hub_prefix(model), arguments.update).path() << '\n';
  return kExitSuccess;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      "pull",
      "Fetch a model, converting it if need be, and print its path",
      {
          {"MODEL", &arguments->model,
           "hf:OWNER/REPO[@REVISION][:QUANT], a checkpoint folder, or a GGUF to check"},
          {"--model", &arguments->named_model, "The same, as other commands spell it"},
          {"--update", &arguments->update, "Ask the hub for a newer version of a cached model"},
          {"--quant", &arguments->quant,
           "For a folder: Q8_0 (the default), BF16 (lossless) or F32"},
          {"--out", &arguments->out, "For a folder: the GGUF file to write"},
      },
      [arguments] { return run(*arguments); },
  };
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
