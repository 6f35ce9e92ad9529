"""Agent frameworks, unmodified, against the daemon. Run by scripts/agent-check.

The model has Qwen3.6's published template. It recites two calls, and an answer once it has results.
"""

import asyncio

import pytest
from support.daemon import Daemon
from support.scripted_model import SCRIPTS, XML_CALL, XML_PARAMETER, scripted_model
from support.text_probe import published_templates

QUESTION = "Where is it warmer, in Paris or in Rome?"
ANSWER = "Rome is warmer."
CITIES = ["Paris", "Rome"]
CALLS = [XML_CALL.format("weather", XML_PARAMETER.format("city", city)) for city in CITIES]
TURNS = {
    "hello": SCRIPTS["hello"],
    "act": ["<|act|>", "<think>I need the weather.\n", "</think>\n\n", CALLS[0], "\n" + CALLS[1]],
    "answer": ["<|answer|>", "<think>Now I know.\n", "</think>\n\n", "Rome is", " warmer."],
}
CUE = "{{ '<|answer|>' if messages[-1].role == 'tool' else '<|act|>' }}"


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    model = scripted_model(scripts=TURNS)
    model.keys["tokenizer.chat_template"] = published_templates()["qwen3_6"] + CUE
    path = model.save(tmp_path_factory.mktemp("agents") / "agent.gguf")
    with Daemon("--model", path, "--dies", 2, "--ctx", 4096, "--listen", "127.0.0.1:0") as daemon:
        yield f"http://127.0.0.1:{daemon.port}/v1"


@pytest.fixture
def weather():
    def weather(city: str) -> str:
        """Gives a city's temperature."""
        weather.asked.append(city)
        return "24 °C" if city == "Rome" else "15 °C"

    weather.asked = []
    return weather


@pytest.mark.parametrize("streamed", [False, True])
def test_pydantic_ai(base_url, weather, streamed):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def drain(_, events):
        async for _event in events:
            pass

    model = OpenAIChatModel("agent", provider=OpenAIProvider(base_url=base_url, api_key="unused"))
    agent = Agent(model, instructions="Be brief.", tools=[weather])
    options = {"event_stream_handler": drain} if streamed else {}

    async def converse():
        first = await agent.run(QUESTION, **options)
        second = await agent.run("And now?", message_history=first.all_messages(), **options)
        return first.output, second.output

    assert asyncio.run(converse()) == (ANSWER, ANSWER)
    assert sorted(weather.asked) == sorted(CITIES * 2)


@pytest.mark.parametrize("streamed", [False, True])
def test_openai_agents(base_url, weather, streamed):
    import agents
    import openai

    agents.set_tracing_disabled(True)  # It would send each run to OpenAI.
    client = openai.AsyncOpenAI(base_url=base_url, api_key="unused", max_retries=0)
    agent = agents.Agent(
        name="forecaster",
        instructions="Be brief.",
        model=agents.OpenAIChatCompletionsModel("agent", client),
        tools=[agents.function_tool(weather)],
    )

    async def converse():
        if not streamed:
            return await agents.Runner.run(agent, QUESTION)
        result = agents.Runner.run_streamed(agent, QUESTION)
        async for _event in result.stream_events():
            pass
        return result

    assert asyncio.run(converse()).final_output == ANSWER
    assert sorted(weather.asked) == CITIES
