"""How each of the newer families writes a call, and vocabularies with their control tokens."""

import json

from support.text_probe import published_templates
from support.vocabularies import train_byte_pairs, write_byte_pairs

# The first two of each are its BOS and EOS.
CONTROLS = {
    "glm": "[gMASK] <|endoftext|> <sop> <|system|> <|user|> <|assistant|> <|observation|>",
    "gemma": "<bos> <eos> <|turn> <turn|> <|channel> <channel|> <|tool> <tool|> <|tool_call>"
    ' <tool_call|> <|"|> <|tool_response> <tool_response|> <|think|> <start_of_turn> <end_of_turn>',
    "mistral": "<s> </s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [AVAILABLE_TOOLS]"
    " [/AVAILABLE_TOOLS] [TOOL_CALLS] [ARGS] [CALL_ID] [TOOL_RESULTS] [/TOOL_RESULTS]"
    " [TOOL_CONTENT] [THINK] [/THINK]",
    "harmony": "<|startoftext|> <|return|> <|start|> <|end|> <|channel|> <|message|> <|constrain|>"
    " <|call|>",
}
GLM_TAGS = ["think", "tool_call", "arg_key", "arg_value"]
TEMPLATES = {
    "glm": "glm4_7",
    "gemma": "gemma4_v5",
    "mistral": "mistral_medium_3_5",
    "harmony": "gptoss",
}
# What a model that rambles needs to get anywhere.
PHRASES = {
    "glm": ["</think>", "</arg_value>", "</tool_call>"],
    "gemma": ["<channel|>", '<|"|>'],
    "mistral": ["[/THINK]"],
    "harmony": ["<|end|>"],
}
QUOTE = '<|"|>'


def family_tokenizer(path, form, texts, size):
    """Writes a small vocabulary, and returns its oracle."""
    from transformers import Qwen2Tokenizer

    vocabulary, merges = train_byte_pairs(texts, size)
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, merges=merges).backend_tokenizer
    controls = CONTROLS[form].split()
    tokenizer.add_special_tokens(controls)
    if form == "glm":
        tokenizer.add_tokens([f"<{slash}{name}>" for name in GLM_TAGS for slash in ("", "/")])
    bos, eos = map(tokenizer.token_to_id, controls[:2])
    write_byte_pairs(path, tokenizer, "qwen2", bos_token_id=bos, eos_token_id=eos)
    return tokenizer


def template_of(form):
    return published_templates()[TEMPLATES[form]]


def _gemma_value(value):
    if isinstance(value, str):
        return QUOTE + value + QUOTE
    if isinstance(value, list):
        return f"[{','.join(map(_gemma_value, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma_value(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def written_call(form, name, arguments, spell=json.dumps):
    if form == "gemma":
        return f"<|tool_call>call:{name}{_gemma_value(arguments)}<tool_call|>"
    if form == "mistral":
        return f"[TOOL_CALLS]{name}[ARGS]{spell(arguments)}"
    if form == "harmony":
        header = f"<|channel|>commentary to=functions.{name} <|constrain|>json"
        return f"{header}<|message|>{spell(arguments)}"
    members = (
        f"<arg_key>{key}</arg_key><arg_value>{each if isinstance(each, str) else spell(each)}"
        "</arg_value>"
        for key, each in arguments.items()
    )
    return f"<tool_call>{name}{''.join(members)}</tool_call>"


def written_answer(form, text):
    return f"<|channel|>final<|message|>{text}" if form == "harmony" else text


def written_thought(form, text):
    """For GLM-4.7 the prompt has opened it."""
    return {
        "glm": f"{text}</think>",
        "gemma": f"<|channel>thought\n{text}<channel|>",
        "mistral": f"[THINK]{text}[/THINK]",
        "harmony": f"<|channel|>analysis<|message|>{text}<|end|><|start|>assistant",
    }[form]


def phrases_of(form, keys):
    """As key_phrases(), for the forms that do not write keys as JSON does."""
    forms = {
        "glm": ["<arg_key>{}</arg_key><arg_value>", "</arg_value><arg_key>{}</arg_key><arg_value>"],
        "gemma": ["{}:", ",{}:"],
    }
    return PHRASES[form] + [each.format(key) for key in keys for each in forms.get(form, [])]
