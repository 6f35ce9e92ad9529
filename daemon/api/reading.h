#pragma once

// What the dialects' parsers share. Everything here throws Error.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/api/fields.h"
#include "daemon/api/query.h"

namespace diemux::api {

// Whether a template would take it for true. Clients write "nothing" in many ways.
bool is_something(const Json& value);

// `neutral` is an object of the fields that would change the answer and are not supported, each
// with the value that changes nothing.
void reject_unless_neutral(const Fields& fields, const Json& neutral);
// The same, for other servers' ways to sample, apart from the `tolerated` ones.
void reject_other_samplers(const Fields& fields,
                           std::initializer_list<std::string_view> tolerated = {});

// The fields that choose each token. They have the same names wherever an API has them, so every
// dialect takes all of them.
Options read_sampling(const Fields& fields);
std::optional<std::vector<std::string>> read_stop_strings(const Fields& fields, const char* name);
// From the first of `names` that sets a limit. -1 is llama.cpp's word for none.
std::optional<std::uint32_t> read_token_limit(const Fields& fields,
                                              std::initializer_list<const char*> names);
std::optional<chat::Effort> read_effort(const Fields& fields, const char* name);
// Of an object that must be there.
std::string read_schema(const Fields& fields, const char* name);
// Nothing unless `ids` is a list of token ids.
std::optional<std::vector<engine::Token>> token_ids(const Json& ids);

// Those of an earlier call, as an object or as its text.
json::Shared read_arguments(const Fields& fields, const char* name);
// Of an object with `name`, `description` and `strict`.
chat::ToolOffer read_flat_tool(const Fields& tool, const char* schema_name);

// Stands for what a tool returned and the model cannot read. A client cannot mend its history, so
// a refusal would end the conversation.
std::string unreadable_result(std::string_view type);
// Puts an empty line between the two, if both are there.
void append_paragraph(std::string& text, std::string_view paragraph);

// For the APIs in which a last message of the assistant's is the start of the reply.
void continue_any_last_answer(chat::Conversation& conversation);

}  // namespace diemux::api
