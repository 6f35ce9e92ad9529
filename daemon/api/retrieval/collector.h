#pragma once

#include <string>
#include <utility>
#include <vector>

#include "daemon/api/printing.h"

namespace diemux::api::retrieval {

// Waits for the values of all passages, which come in any order, and answers once.
class Collector : public EventPrinter<Collector> {
 public:
  using Refusal = http::Response (*)(const Error&);

  Collector(std::size_t count, Refusal refusal) : left_(count), refusal_(refusal) {}

  void take(const reply::Progress& progress) { model_ = progress.model; }
  void take(const reply::Turn& turn) { index_ = turn.choice; }
  void take(const reply::Values& pooled) { keep(index_, pooled.values); }
  void take(const reply::Usage& usage) { tokens_ += usage.prompt_tokens; }
  void take(const reply::Failure& failure) { client().respond(refusal_(failure.error)); }
  void take(reply::End /*end*/) {
    if (--left_ == 0) client().respond(answer(model_, tokens_));
  }

  virtual http::Response answer(const std::string& model, std::uint64_t tokens) = 0;

 private:
  virtual void keep(std::size_t index, const std::vector<float>& values) = 0;

  std::size_t left_;
  Refusal refusal_;
  std::size_t index_ = 0;
  std::string model_;
  std::uint64_t tokens_ = 0;
};

// With no passage at all, the answer needs no die.
Parsed to_collect(Query query, std::unique_ptr<Collector> collector);

// For a Dialect whose passages are in a list of that name.
std::string name_in_list(const char* list, chat::Part part, std::size_t index);
std::string describe_excess(const TooLong& excess);

}  // namespace diemux::api::retrieval
