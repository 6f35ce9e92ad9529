#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/hub/choice.h"
#include "model/hub/pull.h"

namespace diemux::hub {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// The chosen paths, "convert to QUANT", or the error.
std::string chosen(const std::vector<std::string>& paths, const std::string& quant) {
  Listing listing{"owner/repo"};
  for (const std::string& path : paths) listing.files.push_back({path});
  try {
    const Choice choice = choose(listing, quant);
    std::string text;
    for (const RemoteFile& file : choice.shards) text += (text.empty() ? "" : " ") + file.path;
    return text.empty() ? "convert to " + choice.quant : text;
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(ModelName, HasThreePlainParts) {
  const ModelName name = parse_model_name("hf:Some-one/Model_3.6:ud-q4_k_m");
  EXPECT_EQ(name.id(), "Some-one/Model_3.6");
  EXPECT_EQ(name.quant, "UD-Q4_K_M");
  for (const char* wrong : {"hf:", "hf:a", "hf:a/", "hf:/b", "hf:a/b/c", "hf:../b", "hf:a/..",
                            "hf:a/b:", "hf:a/b:c/d", "hf:a/b?x", "a/b"}) {
    EXPECT_THROW(parse_model_name(wrong), Error) << wrong;
  }
}

TEST(ModelName, MayPinARevision) {
  for (const char* spelling : {"hf:a/b@refs/pr/1:q8_0", "hf:a/b:q8_0@refs/pr/1"}) {
    const ModelName name = parse_model_name(spelling);
    EXPECT_EQ(name.id() + " " + name.quant + " " + name.escaped_revision(),
              "a/b Q8_0 refs%2Fpr%2F1");
  }
  for (const char* wrong : {"hf:a/b@", "hf:a/b@..", "hf:a/b@x?y", "hf:a/b@x@y"}) {
    EXPECT_THROW(parse_model_name(wrong), Error) << wrong;
  }
}

TEST(Choice, HasANameForEveryCopyOfAModel) {
  const std::string first = "m-q4_k_m-00001-of-00002.gguf";
  const std::string second = "m-q4_k_m-00002-of-00002.gguf";
  const std::vector<std::string> paths{first, second, "m-q4_k_m.gguf", "m (v2)+Q5_0.gguf"};
  for (const char* name : {"", "Q4_K_M", "M-Q4_K_M", "M-Q4_K_M.GGUF"}) {
    EXPECT_EQ(chosen(paths, name), "m-q4_k_m.gguf") << name;
  }
  for (const char* name : {"M-Q4_K_M-00001-OF-00002", "M-Q4_K_M-00002-OF-00002.GGUF"}) {
    EXPECT_EQ(chosen(paths, name), first + " " + second) << name;
  }
  EXPECT_THAT(chosen(paths, "Q2_K"),
              AllOf(HasSubstr("\n  M--V2--Q5_0\n"), HasSubstr("\n  M-Q4_K_M-00001-OF-00002")));
  EXPECT_EQ(chosen(paths, "M--V2--Q5_0"), "m (v2)+Q5_0.gguf");
}

TEST(Choice, TakesNoHelperForAModel) {
  for (const char* helper :
       {"eagle3-m-Q8_0.gguf", "m-DFlash-Q4_0.gguf", "draft/m-Q4_K_M.gguf", "m_lora-Q8_0.gguf"}) {
    EXPECT_EQ(chosen({"m-Q6_K.gguf", helper}, ""), "m-Q6_K.gguf");
    EXPECT_EQ(chosen({helper}, ""), helper);
  }
  EXPECT_EQ(chosen({"m-Q6_K.gguf", "eagle3-m-Q8_0.gguf"}, "EAGLE3-M-Q8_0.GGUF"),
            "eagle3-m-Q8_0.gguf");
}

TEST(Choice, MatchesAQuantAsAWholeWord) {
  const std::vector<std::string> paths{"m-BF16.gguf",      "mmproj-F16.gguf",  "m.q4_k_m.gguf",
                                       "m-UD-Q4_K_M.gguf", "m-UD-Q3_K_M.gguf", "m-IQ4_XS.gguf",
                                       "m_imatrix.gguf"};
  EXPECT_EQ(chosen(paths, ""), "m.q4_k_m.gguf");
  EXPECT_EQ(chosen(paths, "UD-Q4_K_M"), "m-UD-Q4_K_M.gguf");
  EXPECT_EQ(chosen(paths, "Q3_K_M"), "m-UD-Q3_K_M.gguf");
  for (const char* quant : {"F16", "Q4_K", "Q4_XS"}) {
    EXPECT_THAT(chosen(paths, quant),
                AllOf(HasSubstr("has no"), HasSubstr("M-IQ4_XS"), Not(HasSubstr("MMPROJ"))))
        << quant;
  }
}

TEST(Choice, TakesEveryShardOrNone) {
  const std::string first = "Q8_0/m-Q8_0-00001-of-00002.gguf";
  const std::string second = "Q8_0/m-Q8_0-00002-of-00002.gguf";
  EXPECT_EQ(chosen({second, first}, "Q8_0"), first + " " + second);
  EXPECT_THAT(chosen({second}, "Q8_0"), HasSubstr("lacks the file " + first));
}

TEST(Choice, NeverGuessesBetweenModels) {
  const std::vector<std::string> paths{"big-Q8_0.gguf", "small-Q8_0.gguf"};
  EXPECT_THAT(chosen(paths, ""), HasSubstr("several Q8_0 files"));
  EXPECT_EQ(chosen(paths, "SMALL-Q8_0.GGUF"), "small-Q8_0.gguf");
  EXPECT_EQ(chosen({"q4_0/m.gguf", "q5_0/m.gguf"}, "Q5_0"), "q5_0/m.gguf");
  EXPECT_EQ(chosen({"only.gguf", "mmproj.gguf"}, ""), "only.gguf");
}

TEST(Choice, ConvertsOnlyWhenNoGgufMatches) {
  EXPECT_EQ(chosen({"model.safetensors"}, ""), "convert to Q8_0");
  EXPECT_EQ(chosen({"model.safetensors", "m-Q8_0.gguf"}, ""), "m-Q8_0.gguf");
  EXPECT_EQ(chosen({"model.safetensors.index.json", "m-Q8_0.gguf"}, "BF16"), "convert to BF16");
  EXPECT_THAT(chosen({"model.safetensors"}, "Q4_K_M"), HasSubstr("Q8_0, BF16 or F32"));
  EXPECT_THAT(chosen({"pytorch_model.bin"}, ""), HasSubstr("neither"));
}

TEST(Choice, TakesNoHeadForAModel) {
  const std::vector<std::string> paths{"m-Q8_0.gguf", "mtp-m-Q4_0.gguf", "MTP/m-MTP-Q8_0.gguf"};
  EXPECT_EQ(chosen(paths, ""), "m-Q8_0.gguf");
  EXPECT_EQ(chosen(paths, "MTP-M-Q4_0.GGUF"), "mtp-m-Q4_0.gguf");
  EXPECT_EQ(chosen({"MTP/m-Q8_0.gguf"}, ""), "MTP/m-Q8_0.gguf");
  EXPECT_EQ(chosen({"m-MTP-Q8_0.gguf"}, ""), "m-MTP-Q8_0.gguf");
}

// The path of the head for a model of 100 bytes, or "none".
std::string head_for(const std::string& model, std::vector<RemoteFile> others) {
  Listing listing{"owner/repo", "", std::move(others)};
  listing.files.push_back({model, 100});
  const std::optional<RemoteFile> head = choose_head(listing, choose(listing, ""));
  return head ? head->path : "none";
}

TEST(Choice, FindsTheHeadWithTheClosestName) {
  const std::vector<RemoteFile> heads{{"mtp-big-BF16.gguf", 16},
                                      {"mtp-big-Q8_0.gguf", 8},
                                      {"MTP/mtp-big-Q4_0.gguf", 4},
                                      {"MTP/small-MTP-F16.gguf", 2},
                                      {"MTP/small-MTP-F32.gguf", 3}};
  EXPECT_EQ(head_for("big-Q4_K_M.gguf", heads), "MTP/mtp-big-Q4_0.gguf");
  EXPECT_EQ(head_for("big-BF16.gguf", heads), "mtp-big-BF16.gguf");
  EXPECT_EQ(head_for("big-IQ4_XS.gguf", heads), "mtp-big-Q8_0.gguf");
  EXPECT_EQ(head_for("small-Q8_0.gguf", heads), "MTP/small-MTP-F16.gguf");
}

TEST(Choice, TakesNoModelForAHead) {
  EXPECT_EQ(head_for("m-Q4_0.gguf", {{"MTP/m-Q4_0.gguf", 105}, {"m-MTP-Q2_K.gguf", 50}}), "none");
  EXPECT_EQ(head_for("MTP/m-Q4_0.gguf", {{"MTP/m-Q2_K.gguf", 50}}), "none");
}

TEST(Pull, IsCancelledWhileAHubSaysNothing) {
  const posix::Fd silent(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  ASSERT_EQ(::bind(silent.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(::listen(silent.get(), 1), 0);
  ASSERT_EQ(::getsockname(silent.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);

  struct Cancelled : std::exception {};
  PullOptions options{.endpoint = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port)),
                      .update = true};
  options.on_progress = [](const Progress&) { throw Cancelled(); };
  EXPECT_THROW(resolve_model("hf:a/b", gguf::Folder(testing::TempDir()), options), Cancelled);
}

}  // namespace
}  // namespace diemux::hub
