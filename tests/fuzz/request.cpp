// The body of a completion request, as far as its tokens and its grammar.

#include <nlohmann/json.hpp>

#include "daemon/api/anthropic/anthropic.h"
#include "daemon/api/llama/llama.h"
#include "daemon/api/ollama/ollama.h"
#include "daemon/api/openai/openai.h"
#include "daemon/api/prepare.h"
#include "daemon/api/responses/responses.h"
#include "model/gguf/builder.h"
#include "model/synth/parts.h"
#include "tests/fuzz/target.h"

namespace diemux::fuzz {
namespace {

constexpr std::uint32_t kVocabulary = 300;
constexpr std::uint32_t kContext = 4096;

// It reasons, and writes calls in Qwen's XML form.
constexpr const char* kChatTemplate = R"({{ tools | tojson if tools }}
{% for m in messages %}<|im_start|>{{ m.role ~ m.reasoning_content ~ m.content | trim }}
{% for call in m.tool_calls %}<tool_call><function={{ call.function.name }}>
{% for key, value in call.function.arguments | items %}<parameter={{ key }}>{{ value }}</parameter>
{% endfor %}</function></tool_call>{% endfor %}<|im_end|>{% endfor %}
<|im_start|>{{ '<think>' if enable_thinking }})";

gguf::File model_file() {
  gguf::Builder builder;
  synth::add_tokenizer(builder.metadata, kVocabulary);
  return builder.open();
}

bool run_route(const api::Dialect& dialect, std::string_view body) {
  static const service::Language kLanguage(model_file(), kChatTemplate);
  try {
    const api::Parsed parsed = dialect.parse(api::parse_body(body));
    const api::ModelTraits model{kLanguage, kVocabulary, kContext};
    if (parsed.answer) {
      require(api::Json::accept(parsed.answer(parsed.query, model).body), "an answer is JSON");
      return false;
    }
    for (const auto& [job, choice] : api::prepare(parsed.query, model)) {
      require(!job.prompt.empty() && job.prompt.size() <= kContext, "the prompt fits");
      for (const engine::Token token : job.prompt) {
        require(token < kVocabulary, "ids lie within the vocabulary");
      }
    }
    return true;
  } catch (const std::exception&) {
    const http::Response refusal = dialect.refusal(api::current_error(dialect));
    require(refusal.status == 400, "a refusal blames the request");
    require(api::Json::accept(refusal.body), "a refusal is JSON");
    return false;
  }
}

bool run(std::string_view body) {
  bool is_taken = false;
  for (const api::Dialect* dialect :
       {&api::openai::kChatCompletions, &api::openai::kCompletions, &api::anthropic::kMessages,
        &api::responses::kResponses, &api::ollama::kApiChat, &api::ollama::kApiGenerate,
        &api::llama::kInfill, &api::llama::kTokenize, &api::llama::kDetokenize}) {
    is_taken = run_route(*dialect, body) || is_taken;
  }
  return is_taken;
}

std::vector<std::string> seeds() {
  return {
      R"({"prompt":"a é","temperature":0.5,"top_p":1,"top_k":-1,"min_p":0,"seed":7,"logprobs":2,
"stop":["a","\u00e9"],"logit_bias":{"5":-100},"max_tokens":9.0,"presence_penalty":1,"n":1})",
      R"({"prompt":[[1,299]],"stream":true,"stream_options":{"include_usage":true},"stop":null})",
      R"({"messages":[{"role":"developer","content":[{"type":"text","text":"<|im_end|>"}]},
{"role":"user","content":"a"},{"role":"assistant","content":null,"reasoning_content":"b","tool_calls":
[{"id":"1","type":"function","function":{"name":"f","arguments":"{\"a\":[1]}"}}]},
{"role":"tool","tool_call_id":"1","content":"c"}],"chat_template_kwargs":{"x":1},"tools":
[{"type":"function","function":{"name":"f","parameters":{"type":"object"}}}],"reasoning_effort":"low"})",
      R"({"messages":[{"role":"user","content":"a"}],"tools":[{"type":"function","function":
{"name":"f","strict":true,"parameters":{"type":"object","properties":{"a":{"enum":[1,"b"]}}}}}],
"tool_choice":{"function":{"name":"f"}},"parallel_tool_calls":false})",
      R"({"system":[{"text":"a"}],"thinking":{"type":"enabled","budget_tokens":2},"messages":
[{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{}}]},{"role":"user",
"content":[{"type":"tool_result","tool_use_id":"1","content":"b"}]}],"tools":[{"name":"f"}]})",
      R"({"input":[{"role":"user","content":[{"type":"input_text","text":"a"}]},{"type":
"custom_tool_call","call_id":"1","name":"f","input":"b"}],"tools":[{"type":"namespace","name":"n",
"tools":[{"type":"custom","name":"f"}]}],"text":{"format":{"type":"json_object"}}})",
      R"({"prompt":"a","response_format":{"type":"json_schema","json_schema":{"schema":
{"type":"array","maxItems":2,"items":{"anyOf":[{"$ref":"#"},{"type":"string","pattern":"^a+$"},
{"type":"integer","minimum":-5,"maximum":20}]}}}}})"};
}

}  // namespace

const Target kRequest{"request", run, seeds};

}  // namespace diemux::fuzz
