#include <fmt/format.h>

#include <iostream>
#include <memory>
#include <sstream>

#include "daemon/cli/command.h"
#include "daemon/cli/open_model.h"
#include "model/text/tokenizer.h"

namespace diemux::cli {
namespace {

int run(const std::string& model) {
  const text::Tokenizer tokenizer(text::read_vocabulary(open_model(model)));
  std::ostringstream input;
  input << std::cin.rdbuf();
  std::cout << fmt::format("[{}]\n", fmt::join(tokenizer.encode(input.view()), ", "));
  if (!std::cout.flush()) throw std::runtime_error("cannot write to stdout");
  return kExitSuccess;
}

Command describe() {
  const auto model = std::make_shared<std::string>();
  return {
      "tokenize",
      "Print the token ids of stdin, with no BOS and no control tokens",
      {{"--model", model.get(), "A GGUF file, hf:OWNER/REPO[:QUANT] or ollama:NAME[:TAG]", true}},
      [model] { return run(*model); },
  };
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
