"""The vendors' own packages, pointed at a daemon that listens on loopback."""

WEATHER_SCHEMA = {
    "type": "object",
    "required": ["city"],
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
}
ABOUT_WEATHER = {"name": "weather", "description": "Looks at the sky"}
CHAT_WEATHER = {"type": "function", "function": ABOUT_WEATHER | {"parameters": WEATHER_SCHEMA}}
RESPONSES_WEATHER = {"type": "function", **ABOUT_WEATHER, "parameters": WEATHER_SCHEMA}
ANTHROPIC_WEATHER = ABOUT_WEATHER | {"input_schema": WEATHER_SCHEMA}


def _options(daemon, key, path=""):
    import httpx2

    return {
        "base_url": f"http://127.0.0.1:{daemon.port}{path}",
        "api_key": key,
        "max_retries": 0,
        "http_client": httpx2.Client(trust_env=False),
        # Every answer and event is checked against the package's own types.
        "_strict_response_validation": True,
    }


def anthropic_client(daemon, key="unused"):
    import anthropic

    return anthropic.Anthropic(**_options(daemon, key))


def openai_client(daemon, key="unused"):
    import openai

    return openai.OpenAI(**_options(daemon, key, "/v1"))


def ollama_client(daemon):
    import ollama

    return ollama.Client(f"http://127.0.0.1:{daemon.port}", trust_env=False)
