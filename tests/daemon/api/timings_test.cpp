#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "daemon/api/openai/printer.h"

namespace diemux::api::openai {
namespace {

using Object = nlohmann::json;

// Keeps the whole answer, or each of a stream's events.
struct Client : http::Responder {
  void respond(const http::Response& response) override {
    objects.push_back(Object::parse(response.body));
  }
  void begin(const http::Response& /*response*/, std::string_view /*keep_alive*/) override {}
  void write(std::string_view bytes) override {
    if (bytes != "data: [DONE]\n\n") objects.push_back(Object::parse(bytes.substr(6)));
  }
  void end() override {}
  bool is_open() const override { return true; }
  void on_abandon(std::function<void()> /*callback*/) override {}

  std::vector<Object> objects;
};

// Those of the last object, which alone may have any.
Object timings_of(const Delivery& delivery, const reply::Usage& usage) {
  const std::vector<reply::Event> events{reply::Progress{reply::Progress::Stage::kStarted, "m"},
                                         reply::Text{"a"}, usage, reply::End::kLength};
  Client client;
  const std::unique_ptr<Printer> printer = make_printer(delivery);
  for (const reply::Event& event : events) printer->print({&event, 1}, client);
  for (const Object& object : client.objects) {
    EXPECT_EQ(object.contains("timings"), &object == &client.objects.back()) << object;
  }
  return client.objects.back()["timings"];
}

TEST(Timings, ComeLastInEveryKindOfReply) {
  const reply::Usage usage{.prompt_tokens = 100,
                           .cached_tokens = 60,
                           .generated_tokens = 9,
                           .drafted_tokens = 7,
                           .accepted_drafts = 5,
                           .prompt_s = 0.5,
                           .reply_s = 2};
  const Object expected{{"cache_n", 60},
                        {"prompt_n", 40},
                        {"prompt_ms", 500},
                        {"prompt_per_second", 80},
                        {"predicted_n", 9},
                        {"predicted_ms", 2000},
                        {"predicted_per_second", 4},
                        {"draft_n", 7},
                        {"draft_n_accepted", 5}};
  for (const Route route : {Route::kChat, Route::kText}) {
    EXPECT_EQ(timings_of({.route = route}, usage), expected);
    EXPECT_EQ(timings_of({.route = route, .stream = true}, usage), expected);
    EXPECT_EQ(timings_of({.route = route, .stream = true, .stream_usage = true}, usage), expected);
  }
}

TEST(Timings, MentionDraftsOnlyIfThereWereAny) {
  EXPECT_FALSE(timings_of({}, {.generated_tokens = 2}).contains("draft_n"));
  EXPECT_EQ(timings_of({}, {.generated_tokens = 2, .drafted_tokens = 3})["draft_n_accepted"], 0);
}

TEST(Timings, GiveARateOfZeroForNoTime) {
  const Object timings = timings_of({}, {.prompt_tokens = 1, .generated_tokens = 1});
  EXPECT_EQ(timings["prompt_per_second"], 0);
  EXPECT_EQ(timings["predicted_per_second"], 0);
}

}  // namespace
}  // namespace diemux::api::openai
