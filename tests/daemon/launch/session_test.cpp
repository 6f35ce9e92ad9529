// What a server can open through its owner.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "daemon/launch/launch.h"
#include "model/synth/synth.h"

namespace diemux::launch {
namespace {

namespace fs = std::filesystem;
using testing::EndsWith;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Files : public testing::Test {
 protected:
  Files() {
    if (mkdtemp(folder.data()) == nullptr) posix::throw_errno("cannot make " + folder);
  }
  ~Files() override { fs::remove_all(folder); }

  std::string path_for(const std::string& name) const {
    const fs::path path = folder + "/" + name;
    fs::create_directories(path.parent_path());
    return path;
  }

  std::string add_model(const std::string& name) const {
    synth::write_model({.shape = "tiny-qwen35", .sparse = true}, path_for(name));
    return path_for(name);
  }

  void add_to_cache(const std::string& repository, const std::string& reference,
                    const std::string& target) const {
    add_model("models-v1/" + repository + "/" + target);
    std::ofstream(path_for("models-v1/" + repository + "/" + reference)) << target << '\n';
  }

  // The owner takes over signals, so it gets a process of its own.
  void serve(const Grants& grants, const std::function<void(Session&)>& body) const {
    std::fflush(nullptr);
    const pid_t owner = fork();
    if (owner == 0) {
      setenv("DIEMUX_CACHE", folder.c_str(), 1);
      _exit(run_server({.rig = "sim", .backend = "cpu"}, grants, [&](Session& session) {
        body(session);
        return HasFailure() ? 1 : 0;
      }));
    }
    int status = -1;
    waitpid(owner, &status, 0);
    EXPECT_EQ(status, 0);
  }

  std::string folder = "/tmp/diemux-test-XXXXXX";
};

TEST_F(Files, ADraftIsGrantedLikeTheModel) {
  const ModelOptions options{.model = add_model("model.gguf"), .draft = add_model("draft.gguf")};
  const std::string other = add_model("other.gguf");
  serve({.models = sources_of(options)}, [&](Session& session) {
    EXPECT_EQ(session.open_file(options.draft)->path(), options.draft);
    EXPECT_EQ(session.open_head(options.model), nullptr);
    EXPECT_THROW(session.open_file(other), std::runtime_error);
  });
}

TEST_F(Files, ABareNameIsFoundInTheModelFoldersAlone) {
  add_model("first/other.gguf");
  const std::string draft = add_model("second/draft.gguf");
  add_model("outside.gguf");
  serve({.model_folders = {folder + "/first", folder + "/second"}}, [&](Session& session) {
    EXPECT_EQ(session.open_file("draft.gguf")->path(), draft);
    EXPECT_THAT([&] { session.open_file("../outside.gguf"); },
                ThrowsMessage<std::runtime_error>(HasSubstr("no model folder has")));
  });
}

TEST_F(Files, AHubNameHasTheHeadThatWasCachedWithIt) {
  for (const char* repository : {"o/big", "o/small", "o/other"}) {
    add_to_cache(repository, "refs/default", "1/m.gguf");
  }
  add_to_cache("o/big", "heads/1", "2/mtp-m.gguf");
  add_to_cache("o/small", "heads/1", "2/mtp-m.gguf");
  fs::remove_all(folder + "/models-v1/o/small/2");
  serve({.models = sources_of({.model = "hf:o/big", .draft = "hf:o/small"})}, [](Session& session) {
    const auto head = session.open_head("hf:o/big");
    ASSERT_NE(head, nullptr);
    EXPECT_THAT(head->path(), EndsWith("o/big/2/mtp-m.gguf"));
    EXPECT_THAT(session.open_file("hf:o/small")->path(), EndsWith("o/small/1/m.gguf"));
    EXPECT_EQ(session.open_head("hf:o/small"), nullptr);
    EXPECT_THAT(session.open_file("hf:o/other")->path(), EndsWith("o/other/1/m.gguf"));
    EXPECT_THAT([&] { session.open_file("hf:o/absent"); },
                ThrowsMessage<std::runtime_error>(HasSubstr("is not in the daemon's cache")));
  });
}

}  // namespace
}  // namespace diemux::launch
