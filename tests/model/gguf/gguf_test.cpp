#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>

#include "model/gguf/builder.h"
#include "model/gguf/header.h"

namespace diemux::gguf {
namespace {

using kernels::QuantType;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

template <typename Work>
std::string error_of(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

std::vector<float> ramp(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return values;
}

Builder sample() {
  Builder builder;
  builder.metadata.set("count", 7U);
  builder.metadata.set("words", std::vector<std::string>{"a", "", "ü"});
  builder.add("first", {8, 2}, ramp(16)).add({"blocks", {64, 3}, QuantType::kQ4_0});
  builder.add("final", {3}, ramp(3));
  return builder;
}

class GgufTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(::mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name = "m.gguf") const { return folder_ + "/" + name; }

  std::string sample_bytes() const {
    sample().save(path());
    std::ostringstream bytes;
    bytes << std::ifstream(path()).rdbuf();
    return bytes.str();
  }

  std::string error_opening(const std::string& bytes) const {
    std::filesystem::remove(path());
    std::ofstream(path()) << bytes;
    return error_of([&] { File file(path()); });
  }

  // The sample, with `value` stored `skip` bytes after `marker`.
  template <typename T>
  std::string patched(const std::string& marker, std::size_t skip, T value) const {
    std::string bytes = sample_bytes();
    return bytes.replace(bytes.find(marker) + marker.size() + skip, sizeof value,
                         reinterpret_cast<const char*>(&value), sizeof value);
  }

  std::string save_shard(std::uint16_t index, const std::string& tensor) const {
    Builder builder;
    builder.metadata.set("split.no", index);
    builder.metadata.set<std::uint16_t>("split.count", 3);
    builder.metadata.set("split.tensors.count", 3);
    std::string name = path(fmt::format("m-0000{}-of-00003.gguf", index + 1));
    builder.add(tensor, {1}, std::vector{static_cast<float>(index)}).save(name);
    return name;
  }

  std::string folder_ = testing::TempDir() + "gguf-XXXXXX";
};

TEST_F(GgufTest, ReadsAnyRangeOfATensorAndNothingBeyond) {
  const File file = sample().open();
  EXPECT_THAT(file.tensor("first").shape, ElementsAre(8, 2));
  EXPECT_EQ(file.tensor("blocks").bytes, 108);
  std::vector<float> values(2);
  file.read(file.tensor("final"), 4, std::as_writable_bytes(std::span(values)));
  EXPECT_THAT(values, ElementsAre(2, 3));
  EXPECT_THROW(file.read(file.tensor("final"), 5, std::as_writable_bytes(std::span(values))),
               std::out_of_range);
  EXPECT_THAT(error_of([&] { file.tensor("absent"); }), HasSubstr("tensor absent is missing"));
}

TEST(Metadata, ConvertsNumbersOnlyWhereTheyFit) {
  Metadata metadata("m.gguf");
  metadata.set("big", std::uint64_t{1} << 40);
  metadata.set("signed", std::vector<std::int32_t>{1, -1});
  metadata.set("small", 5);
  metadata.set("half", 0.5F);
  EXPECT_EQ(metadata.get<std::uint32_t>("small"), 5);
  EXPECT_EQ(metadata.get<float>("small"), 5);
  EXPECT_EQ(metadata.get<double>("half"), 0.5);
  EXPECT_EQ(metadata.get_or("absent", 9U), 9);
  EXPECT_THAT(error_of([&] { metadata.get<std::uint32_t>("big"); }),
              HasSubstr("m.gguf: the key big should be an unsigned 32-bit integer"));
  EXPECT_THROW(metadata.get<std::uint32_t>("half"), Error);
  EXPECT_THROW(metadata.get<std::int32_t>("signed"), Error);
  EXPECT_THROW(metadata.get<std::vector<std::uint32_t>>("signed"), Error);
  EXPECT_THROW(metadata.get_or("small", std::string()), Error);
  EXPECT_THROW(metadata.strings("signed"), Error);
}

TEST_F(GgufTest, RefusesAFileCutAnywhere) {
  const std::string bytes = sample_bytes();
  const std::uint64_t unpadded = File(path()).tensor("final").offset + 12;
  for (std::size_t size = 4; size < bytes.size(); ++size) {
    if (size == unpadded) continue;
    ASSERT_THAT(error_opening(bytes.substr(0, size)), HasSubstr(path() + " is cut short")) << size;
  }
  EXPECT_EQ(error_opening(bytes.substr(0, unpadded)), "") << "some writers do not pad the end";
}

TEST_F(GgufTest, NamesWhatAFailedDownloadLeft) {
  EXPECT_THAT(error_opening("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
              AllOf(HasSubstr(path()), HasSubstr("Git LFS pointer")));
  EXPECT_THAT(error_opening("\n<!doctype html>\n<html>"),
              AllOf(HasSubstr(path()), HasSubstr("HTML page")));
  EXPECT_THAT(error_opening(""), HasSubstr("empty"));
  EXPECT_THAT(error_opening("PK\3\4"), HasSubstr("not a GGUF file"));
  EXPECT_THAT(error_of([&] { File file(folder_); }), HasSubstr("is a folder"));
  EXPECT_THAT(error_of([&] { File file(path("absent.gguf")); }), HasSubstr("does not exist"));
}

TEST_F(GgufTest, RefusesImpossibleHeaders) {
  constexpr std::uint64_t kHuge = std::uint64_t{1} << 62;
  EXPECT_THAT(error_opening(patched("GGUF", 0, 1U)), HasSubstr("version 1"));
  EXPECT_THAT(error_opening(patched("GGUF", 0, 3U << 24)), HasSubstr("big-endian"));
  EXPECT_THAT(error_opening(patched("GGUF", 4, kMaxTensors + 1)), HasSubstr("tensors; the limit"));
  EXPECT_THAT(error_opening(patched("GGUF", 12, kMaxKeys + 1)), HasSubstr("keys; the limit"));
  EXPECT_THAT(error_opening(patched("GGUF", 20, kHuge)), HasSubstr("in a name; the limit"));
  EXPECT_THAT(error_opening(patched("count", 0, 13U)), HasSubstr("unknown type"));
  EXPECT_THAT(error_opening(patched("words", 8, kMaxArrayItems)), HasSubstr("inside the header"));
  EXPECT_THAT(error_opening(patched("words", 8, kMaxArrayItems + 1)),
              HasSubstr("in an array; the limit"));
  EXPECT_THAT(error_opening(patched("words", 16, kMaxStringBytes + 1)),
              HasSubstr("in a string; the limit"));
  EXPECT_THAT(error_opening(patched("first", 0, 5U)), HasSubstr("5 dimensions"));
  EXPECT_THAT(error_opening(patched("first", 12, kHuge)), HasSubstr("impossible shape"));
  EXPECT_THAT(error_opening(patched("blocks", 4, 33U)), HasSubstr("not whole Q4_0 blocks"));
  EXPECT_THAT(error_opening(patched("blocks", 24, 32U)), HasSubstr("overlaps"));
}

TEST_F(GgufTest, BoundsTheMemoryThatALargeFileCanAskFor) {
  sample().save(path());
  const posix::Fd fd = open_shard(path());
  std::uint64_t budget_bytes = 1000;
  read_header(fd.get(), path(), budget_bytes);
  const std::uint64_t taken = 1000 - budget_bytes;
  EXPECT_GT(taken, 3 * sizeof(std::string));
  budget_bytes = taken - 1;
  EXPECT_THAT(error_of([&] { read_header(fd.get(), path(), budget_bytes); }),
              HasSubstr("over the limit of 512 MiB"));
}

TEST_F(GgufTest, AnyChangedByteGivesAnErrorOrReadableTensors) {
  const std::string bytes = sample_bytes();
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] ^= static_cast<char>(1 << i % 8);
    const std::string error = error_opening(changed);
    if (error.empty()) {
      const File file(path());
      for (const Tensor& tensor : file.tensors()) ASSERT_NO_THROW(file.read_all(tensor)) << i;
    } else {
      ASSERT_THAT(error, HasSubstr(path())) << i;
    }
  }
}

TEST_F(GgufTest, KeepsTensorsOfOtherTypesByName) {
  ASSERT_EQ(error_opening(patched("blocks", 20, 40U)), "");
  EXPECT_EQ(File(path()).tensor("blocks").type, std::nullopt);
  EXPECT_EQ(File(path()).tensor("blocks").type_name, "NVFP4");
  ASSERT_EQ(error_opening(patched("blocks", 20, 77U)), "");
  EXPECT_EQ(File(path()).tensor("blocks").type_name, "type 77");
}

TEST(ShardPaths, ComeFromTheNameAlone) {
  EXPECT_THAT(shard_paths("d/m-00002-of-00002.gguf"),
              ElementsAre("d/m-00001-of-00002.gguf", "d/m-00002-of-00002.gguf"));
  for (const char* name : {"m.gguf", "m-00000-of-00002.gguf", "m-00003-of-00002.gguf",
                           "m-0000x-of-00002.gguf", "m-00001-of-99999.gguf"}) {
    EXPECT_THAT(shard_paths(name), ElementsAre(name));
  }
}

TEST_F(GgufTest, JoinsShardsAndNamesTheOneThatIsWrong) {
  const std::string first = save_shard(0, "a");
  const std::string third = save_shard(2, "c");
  const auto error = [&] { return error_of([&] { File file(first); }); };
  EXPECT_THAT(error(), HasSubstr("m-00002-of-00003.gguf is missing"));
  save_shard(1, "a");
  EXPECT_THAT(error(), HasSubstr("tensor a appears twice"));

  const std::string second = save_shard(1, "b");
  const File file(third);
  float value = 0;
  file.read(file.tensor("b"), 0, std::as_writable_bytes(std::span(&value, 1)));
  EXPECT_EQ(value, 1);
  EXPECT_EQ(file.path(), first);

  std::filesystem::rename(third, second);
  save_shard(2, "c");
  EXPECT_THAT(error(), HasSubstr("holds shard 3 of 3, but is named as 2 of 3"));
  std::filesystem::rename(first, path());
  EXPECT_THAT(error_of([&] { File alone(path()); }), HasSubstr("holds shard 1 of 3"));
}

TEST_F(GgufTest, WorksFromDescriptorsAlone) {
  sample().save(path());
  std::vector<posix::Fd> shards;
  shards.push_back(open_shard(path()));
  std::filesystem::remove(path());
  EXPECT_EQ(File(path(), std::move(shards)).metadata().entries(), sample().metadata.entries());
}

TEST_F(GgufTest, AnUnfinishedWriteLeavesTheOldFileAndNothingElse) {
  sample().save(path());
  {
    PendingFile file(path());
    Writer writer(file, {}, {{"t", {4}}});
    writer.write(std::vector<std::byte>(15));
    EXPECT_THROW(writer.finish(), std::logic_error);
    EXPECT_THROW(writer.write(std::vector<std::byte>(2)), std::logic_error);
  }
  EXPECT_EQ(File(path()).tensors().size(), 3);
  EXPECT_THAT(Folder(folder_).names(), ElementsAre("m.gguf"));
}

TEST_F(GgufTest, RefusesAWriteThatCannotFitBeforeMakingIt) {
  const auto write = [&] {
    PendingFile file(path());
    Writer(file, {}, {{"t", {1 << 24, 1 << 24}}}).write(std::vector<std::byte>(1));
  };
  EXPECT_THAT(error_of(write), HasSubstr("MiB free"));
  EXPECT_THAT(error_of([&] { PendingFile file(folder_); }), HasSubstr("name a regular file"));
  EXPECT_THAT(Folder(folder_).names(), IsEmpty());
}

}  // namespace
}  // namespace diemux::gguf
