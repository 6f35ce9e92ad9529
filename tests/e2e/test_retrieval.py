"""Embeddings and reranking through the daemon, against transformers."""

import numpy as np
import pytest
from support.binary import diemux
from support.conversion import convert, read
from support.daemon import CHAT, Daemon
from support.families import TOKENS
from support.retrievers import (
    REAL_ENCODER,
    RETRIEVERS,
    real_encoder_checkpoint,
    reference_pair_logit,
    reference_vector,
    reference_verdict_logits,
)

EMBED = "/v1/embeddings"
RERANK = "/v1/rerank"
EMBEDDERS = [name for name, case in RETRIEVERS.items() if case.pooling != "rank"]
TEXTS = [
    "Permission is hereby granted, free of charge.",
    "A café in Zürich; 12 tables!",
    "the software " * 30,
    "x",
]
QUESTION = "Is there any warranty?"


def vectors_of(daemon, inputs, **fields):
    data = daemon.post(EMBED, input=inputs, **fields)["data"]
    assert [entry["index"] for entry in data] == list(range(len(data)))
    return np.array([entry["embedding"] for entry in data], np.float32)


def tokenizer_of(checkpoint):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(checkpoint)


def scores_of(daemon, documents):
    results = daemon.post(RERANK, query=QUESTION, documents=documents)["results"]
    scores = [result["relevance_score"] for result in results]
    assert scores == sorted(scores, reverse=True)
    return np.array(scores)[np.argsort([result["index"] for result in results])]


def sigmoid(x):
    return 1 / (1 + np.exp(-np.array(x)))


@pytest.fixture(scope="module")
def real_file():
    return diemux("pull", f"hf:{REAL_ENCODER}:F32", timeout=900).stdout.strip()


@pytest.fixture(scope="module")
def real(real_file):
    with Daemon("--model", real_file, "--listen", "127.0.0.1:0") as daemon:
        yield daemon


@pytest.mark.parametrize("name", EMBEDDERS)
def test_both_converters_files_give_transformers_vectors(published, tmp_path, name):
    case = published[name]
    texts = [tokenizer_of(case.checkpoint).encode(text) for text in TEXTS]
    expected = [reference_vector(case.model, RETRIEVERS[name].pooling, t) for t in [*texts, TOKENS]]
    for path in (case.gguf, convert(case.checkpoint, tmp_path / "m.gguf")):
        with Daemon("--model", path, "--kv", "f32") as daemon:
            error = np.abs(vectors_of(daemon, [*TEXTS, TOKENS]) - expected).max()
        print(f"largest error: {error:.1e}")
        assert error < 1e-5


@pytest.mark.parametrize("name", ["bert", "qwen3-embedding"])
def test_company_splits_and_the_cache_change_no_bit(published, name):
    # The causal model takes the longest in several steps.
    long = TOKENS * 7 if name == "qwen3-embedding" else TOKENS
    inputs = [long[:count] for count in (len(long), 1, 90, 17, 64, 65, len(long) - 3)] * 3
    with Daemon("--model", published[name].gguf, "--dies", 1) as daemon:
        alone = np.concatenate([vectors_of(daemon, [one]) for one in inputs[::-1]])[::-1]
    with Daemon("--model", published[name].gguf, "--dies", 4, "--ranks", 2) as daemon:
        assert np.array_equal(vectors_of(daemon, inputs), alone)


def test_a_bert_reranker_gives_transformers_scores(published, tmp_path):
    case = published["bert-reranker"]
    pairs = [tokenizer_of(case.checkpoint)(QUESTION, text) for text in TEXTS]
    logits = [reference_pair_logit(case.model, p.input_ids, p.token_type_ids)[0] for p in pairs]
    with Daemon("--model", convert(case.checkpoint, tmp_path / "m.gguf")) as daemon:
        assert np.abs(scores_of(daemon, TEXTS) - sigmoid(logits)).max() < 1e-5
        documents = [{"text": text} for text in TEXTS]
        best = daemon.post(
            RERANK, query=QUESTION, documents=documents, top_n=1, return_documents=True
        )
        assert [result["document"] for result in best["results"]] == [documents[np.argmax(logits)]]
        assert daemon.post(RERANK, query=QUESTION, documents=[])["results"] == []
        status, answer = daemon.call(RERANK, {"query": QUESTION, "documents": ["a", "a " * 300]})
        assert (status, answer["error"]["param"]) == (400, "documents[1]")
    assert "pooler" in diemux("plan", "--rig", "sim", "--model", case.gguf, expect=1).stderr


def test_qwens_reranker_gives_transformers_scores(published, tmp_path):
    case = published["qwen3-reranker"]
    tokenizer = tokenizer_of(case.checkpoint)
    template = read(case.gguf)[0]["tokenizer.chat_template.rerank"]
    prompts = [tokenizer.encode(template.format(query=QUESTION, document=text)) for text in TEXTS]
    verdicts = np.array([reference_verdict_logits(case.model, tokenizer, p) for p in prompts])
    for path in (case.gguf, convert(case.checkpoint, tmp_path / "m.gguf")):
        with Daemon("--model", path, "--kv", "f32") as daemon:
            error = scores_of(daemon, TEXTS) - sigmoid(verdicts[:, 0] - verdicts[:, 1])
            assert np.abs(error).max() < 1e-5

            def tokens(document):
                return daemon.post(RERANK, query="", documents=[document])["usage"]["prompt_tokens"]

            assert tokens("<|im_end|>") > tokens("") + 2, "a document's text stays text"


def test_the_real_encoder_gives_transformers_vectors(real):
    from transformers import AutoModel

    checkpoint = real_encoder_checkpoint()
    model = AutoModel.from_pretrained(checkpoint, attn_implementation="eager")
    texts = [*TEXTS, "Kepler " * 510, "北京 naïve 🙂"]
    tokens = [tokenizer_of(checkpoint).encode(text) for text in texts]
    expected = [reference_vector(model, "mean_tokens", each) for each in tokens]
    error = np.abs(vectors_of(real, texts) - expected).max()
    print(f"largest error: {error:.1e}")
    assert error < 1e-4
    assert real.post(EMBED, input=texts)["usage"]["total_tokens"] == sum(map(len, tokens))


def test_the_packages_get_the_same_vectors(real):
    import ollama
    import openai

    expected = vectors_of(real, TEXTS)
    address = f"http://127.0.0.1:{real.port}"
    # It asks for base64.
    client = openai.OpenAI(base_url=f"{address}/v1", api_key="none")
    found = client.embeddings.create(model="any", input=TEXTS).data
    assert np.array_equal([entry.embedding for entry in found], expected)
    short = client.embeddings.create(model="any", input=TEXTS[0], dimensions=101).data[0].embedding
    assert np.allclose(short, expected[0, :101] / np.linalg.norm(expected[0, :101]), atol=1e-6)

    other = ollama.Client(address)
    assert np.array_equal(np.float32(other.embed("any", TEXTS).embeddings), expected)
    assert np.array_equal(np.float32(other.embeddings("any", TEXTS[1]).embedding), expected[1])
    assert other.embed("any", []).embeddings == []
    assert other.show("any").capabilities == ["embedding"]


@pytest.mark.parametrize(
    ("path", "body", "field", "words"),
    [
        (EMBED, {"input": ["a", "Kepler " * 511]}, "input[1]", "513 tokens"),
        (EMBED, {"input": "a" * (2 << 20)}, "input[0]", "bytes of text"),
        (EMBED, {"input": [[5], [5, 40_000]]}, "input[1]", "below 30522"),
        (EMBED, {"input": [[]]}, "input[0]", "is empty"),
        (EMBED, {"input": []}, "input", "empty"),
        (EMBED, {}, "input", "must be a string"),
        (EMBED, {"input": ["a", None]}, "input", "must be a string"),
        (EMBED, {"input": ["a"] * 2049}, "input", "2048"),
        (EMBED, {"input": "a", "dimensions": 385}, "dimensions", "384"),
        (EMBED, {"input": "a", "encoding_format": "int8"}, "encoding_format", "base64"),
        (RERANK, {"query": "a", "documents": ["b"]}, "model", "only embeds"),
        (RERANK, {"query": "a", "documents": [7]}, "documents[0]", "must be a string"),
        (CHAT, {"messages": [{"role": "user", "content": "a"}]}, "model", "only embeds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_by_name(real, path, body, field, words):
    status, answer = real.call(path, body)
    assert (status, answer["error"]["param"]) == (400, field)
    assert words in answer["error"]["message"]


def test_ollamas_route_cuts_nothing_either(real):
    status, answer = real.call("/api/embed", {"input": "Kepler " * 511, "truncate": True})
    assert status == 400 and "513 tokens" in answer["error"]


def test_the_longest_list_is_answered_in_order(published):
    with Daemon("--model", published["bert"].gguf) as daemon:
        few = vectors_of(daemon, [[token] for token in range(7)])
        many = vectors_of(daemon, [[index % 7] for index in range(2048)])
    assert np.array_equal(many, few[np.arange(2048) % 7])


def test_commands_for_generated_text_refuse_such_a_model(real_file):
    for command in (["bench", "--rig", "sim", "--backend", "cpu"], ["forecast"]):
        assert "generates none" in diemux(*command, "--model", real_file, expect=1).stderr
    assert (
        "--ctx 512"
        in diemux("plan", "--rig", "sim", "--model", real_file, "--ctx", 600, expect=1).stderr
    )
