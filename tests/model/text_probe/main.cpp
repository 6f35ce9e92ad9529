// Lets the Python tests compare the text libraries with their oracles. Answers each line of JSON
// on stdin with one on stdout: {"result": ...} or {"error": "..."}.
// Usage: text_probe [MODEL]

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "daemon/api/openai/conversation.h"
#include "daemon/api/openai/openai.h"
#include "model/chat/chat_template.h"
#include "model/chat/reply_parser.h"
#include "model/gguf/file.h"
#include "model/grammar/grammar.h"
#include "model/jinja/template.h"
#include "model/text/utf8.h"

namespace diemux {
namespace {

using Json = nlohmann::ordered_json;

Json render(Json& request) {
  jinja::Variables variables;
  for (const auto& entry : request["variables"].items()) {
    variables[entry.key()] = jinja::Value::from_json(entry.value(), jinja::Origin::kClient);
  }
  const jinja::Template parsed(request["source"].get<std::string>());
  return parsed.render(std::move(variables), request["now"]).bytes();
}

// Plays a model under the masks.
class Player {
 public:
  Player(const text::Tokenizer& tokenizer, grammar::Matcher& matcher)
      : tokenizer_(tokenizer), matcher_(matcher), mask_(tokenizer.size() / 32 + 3) {
    refresh();
  }

  const std::vector<text::Token>& said() const { return said_; }
  bool can_end() const { return allows(*tokenizer_.eos()); }

  // With control tokens, but no BOS.
  std::vector<text::Token> tokens_of(const std::string& text) const {
    std::vector<text::Token> tokens = tokenizer_.encode_prompt(text);
    if (!tokens.empty() && tokens[0] == tokenizer_.bos()) tokens.erase(tokens.begin());
    return tokens;
  }

  // As far as the masks let it.
  bool say(const std::vector<text::Token>& tokens) {
    for (const text::Token token : tokens) {
      if (!allows(token)) return false;
      matcher_.accept(token);
      said_.push_back(token);
      refresh();
    }
    return true;
  }

  // Any token will do, but it often tries to close something or to say one of the phrases, or it
  // would seldom finish.
  const char* ramble(std::uint32_t seed, std::vector<std::string> phrases) {
    phrases.insert(phrases.end(),
                   {"\"", "}", "]", ",", "\n</parameter>\n", "</function>\n</tool_call>"});
    std::mt19937 random(seed);
    for (int step = 0; step < 1000; ++step) {
      std::vector<text::Token> allowed;
      for (text::Token token = 0; token < mask_.size() * 32; ++token) {
        if (allows(token) && !tokenizer_.is_stop(token)) allowed.push_back(token);
      }
      if (can_end() && (allowed.empty() || random() % 2 == 0)) return "finished";
      if (allowed.empty()) return "stuck";
      std::ranges::shuffle(phrases, random);
      const auto can_say = [this](const std::string& phrase) {
        return say_whole(tokens_of(phrase));
      };
      if (random() % 3 == 0 && std::ranges::any_of(phrases, can_say)) continue;
      say({allowed[random() % allowed.size()]});
    }
    return "unfinished";
  }

 private:
  bool allows(text::Token token) const { return (mask_[token / 32] >> token % 32 & 1) != 0; }

  void refresh() {
    std::fill(mask_.begin(), mask_.end(), ~0U);
    matcher_.fill_mask(mask_);
  }

  bool say_whole(const std::vector<text::Token>& tokens) {
    const std::size_t size = said_.size();
    for (std::uint32_t count = 0; count < tokens.size(); ++count) {
      if (say({tokens[count]})) continue;
      if (count == 0) return false;
      matcher_.roll_back(count);
      said_.resize(size);
      refresh();
      return false;
    }
    return true;
  }

  const text::Tokenizer& tokenizer_;
  grammar::Matcher& matcher_;
  std::vector<std::uint32_t> mask_;
  std::vector<text::Token> said_;
};

class Probe {
 public:
  explicit Probe(const char* path)
      : tokenizer_(text::read_vocabulary(gguf::File(path))), compiler_(tokenizer_) {}

  Json answer(Json& request) const {
    const std::string action = request["action"];
    if (action == "encode") return tokenizer_.encode(request["text"].get<std::string>());
    if (action == "encode_prompt")
      return tokenizer_.encode_prompt(request["text"].get<std::string>());
    if (action == "encode_passage")
      return tokenizer_.encode_passage(request["text"].get<std::string>());
    if (action == "encode_pair") {
      const std::vector<std::string> texts = request["texts"];
      const auto [tokens, first_size] = tokenizer_.encode_pair(texts.at(0), texts.at(1));
      return Json::array({tokens, first_size});
    }
    if (action == "decode") return parse(request["tokens"], {}).content;
    const chat::Prompt prompt =
        chat::ChatTemplate(request.at("source"), tokenizer_)
            .prompt(api::openai::read_conversation(api::Fields(json::share(request))));
    if (action == "prompt") {
      return {{"tokens", prompt.tokens},
              {"snapshots", prompt.snapshot_positions},
              {"reasoning", prompt.reply_format.reasoning},
              {"call_syntax", prompt.reply_format.call_syntax}};
    }
    return generate(request, prompt.reply_format);
  }

 private:
  chat::Reply parse(const std::vector<text::Token>& tokens, const chat::ReplyFormat& format) const {
    chat::ReplyParser parser(format, {});
    chat::Reply reply;
    for (const text::Token token : tokens) {
      const std::string_view bytes = tokenizer_.bytes(token);
      reply.append(bytes.empty() ? parser.feed_control(tokenizer_.spelling(token))
                                 : parser.feed(bytes));
    }
    reply.append(parser.finish());
    return reply;
  }

  std::string spelled(const std::vector<text::Token>& tokens) const {
    std::string text;
    for (const text::Token token : tokens) text += tokenizer_.spelling(token);
    return text::valid_utf8(text);
  }

  Json generate(Json& request, chat::ReplyFormat format) const {
    grammar::Constraint constraint{{},
                                   request.value("require_call", false),
                                   request.value("only_tool", ""),
                                   request.value("parallel_calls", true)};
    if (request.contains("schema")) constraint.json_schema = json::to_text(request["schema"]);
    const auto matcher = compiler_.matcher(constraint, format);
    if (!matcher) return {{"outcome", "free"}};
    Player player(tokenizer_, *matcher);
    const std::string outcome =
        !player.say(player.tokens_of(request.value("text", ""))) ? "refused"
        : request.contains("seed")
            ? player.ramble(request["seed"], request.value("phrases", std::vector<std::string>()))
        : player.can_end() ? "finished"
                           : "unfinished";
    if (outcome != "finished") return {{"outcome", outcome}, {"said", spelled(player.said())}};

    format.enforcement = matcher->enforcement();
    const chat::Reply reply = parse(player.said(), format);
    Json calls = Json::array();
    for (const chat::ToolCall& call : reply.calls) calls.push_back({call.name, call.arguments});
    return {{"outcome", outcome},
            {"reasoning", reply.reasoning},
            {"content", reply.content},
            {"calls", calls}};
  }

  text::Tokenizer tokenizer_;
  grammar::Compiler compiler_;
};

}  // namespace
}  // namespace diemux

int main(int argc, char** argv) {
  namespace api = diemux::api;
  using diemux::Json;
  std::ios::sync_with_stdio(false);
  std::optional<diemux::Probe> probe;
  if (argc > 1) probe.emplace(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    Json request = diemux::json::parse(line, {.depth = 1000});
    Json answer;
    try {
      answer["result"] = probe ? probe->answer(request) : diemux::render(request);
    } catch (const std::runtime_error&) {
      answer = {{"error", api::current_error(api::openai::kChatCompletions).what()}};
    }
    std::cout << answer << std::endl;
  }
}
