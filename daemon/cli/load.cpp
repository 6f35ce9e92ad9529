#include <memory>

#include "daemon/cli/model_options.h"
#include "daemon/cli/socket_option.h"
#include "daemon/client/commands.h"

namespace diemux::cli {
namespace {

struct Arguments {
  std::string socket;
  std::string name;
  launch::ModelOptions model{.kv = "", .speculate = "", .split = ""};

  const std::string& required_model() const {
    if (model.model.empty()) throw UsageError("say which model");
    return model.model;
  }
};

Command describe_load() {
  const auto arguments = std::make_shared<Arguments>();
  std::vector<Option> options = {
      {"source", &arguments->model.model,
       "A configured model, or one in a model folder or the cache"},
      socket_option(arguments->socket),
      {"--name", &arguments->name, "What requests call it (default: after its file)"},
  };
  add_model_options(options, arguments->model, /*model_required=*/false);
  return {"load", "Add a model to a running daemon", options, [arguments] {
            const launch::ModelOptions& model = arguments->model;
            client::load(client::Client(arguments->socket),
                         {arguments->required_model(), arguments->name, model.dies, model.die_ids,
                          model.context, model.kv, model.speculate, model.draft, model.draft_tokens,
                          model.split, model.ranks});
            return kExitSuccess;
          }};
}

Command describe_unload() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      "unload",
      "Remove a model from a running daemon, or cancel its loading",
      {
          {"name", &arguments->model.model, "The model's name"},
          socket_option(arguments->socket),
          {"--model", &arguments->model.model, "The same, as a flag"},
      },
      [arguments] {
        client::unload(client::Client(arguments->socket), arguments->required_model());
        return kExitSuccess;
      },
  };
}

const Registration kLoad(describe_load);
const Registration kUnload(describe_unload);

}  // namespace
}  // namespace diemux::cli
