"""Token ids against tokenizers, sentencepiece and llama.cpp."""

import inspect
import io
import json
import random
import re
import subprocess
from itertools import pairwise

import pytest
from conftest import REAL_MODEL
from support.binary import REPO, diemux
from support.checkpoints import COMMON
from support.llama_cpp_source import llama_cpp_models
from support.text_probe import results
from support.vocabularies import train_byte_pairs, write_byte_pairs, write_vocabulary

FRAGMENTS = [
    *[
        "the",
        "The",
        " quick",
        "don't",
        "I'LL",
        "'Re",
        "'s",
        "'ſ",
        "x86_64",
        "1234567",
        "3.14",
        "½٣",
    ],
    *[" ", "  ", "   ", "\t", "\n", "\n\n", "\r\n", " \n ", "\x0b", "\x1c", "\x85", "\x00", "\x04"],
    *["\xa0", "\u180e", "\u2003", "\u2028", "\u200b", "\u3000", "\ufeff", "\xad", "\u2581"],
    *[
        "日本語",
        "한국어",
        "\u1112\u1161\u11ab",
        "привет",
        "مرحبا",
        "हिन्दी",
        "ที่นี่",
        "\u212b",
        "\u0958",
    ],
    *["가\u11a7", "\u1100\u11a7"],
    *[
        "café",
        "cafe\u0301",
        "a\u0301\u0323",
        "\u0301",
        "😀",
        "👩\u200d👩\u200d👧",
        "🇳🇴",
        "\U00050000",
    ],
    *["İ", "ΟΔΟΣ", "camelCase", "HTTPServer", "a/\n/", "$", "«", "\ufffd", "\ue000", "\uf900"],
    *["!", "...", "?!\n", "{}", "->", "<|im_end|>", "<|endoftext|>", "<think>", "<thin", "<s>"],
]


def mixed_texts(count, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randint(1, 12))) for _ in range(count)]


# From gpt-oss's tokenizer.json.
O200K_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXTS = ["", *FRAGMENTS, *mixed_texts(1500, seed=1), (REPO / "scripts" / "build").read_text()]


def assert_same_ids(model, texts, expected, action="encode"):
    found = results([{"action": action, "text": text} for text in texts], model)
    for text, ids in zip(texts, found, strict=True):
        assert ids == expected(text), repr(text[:200])


def assert_matches_tokenizers(model, reference, texts=TEXTS):
    def encode(text):
        return reference.encode(text, add_special_tokens=False).ids

    reference.encode_special_tokens = False
    assert_same_ids(model, texts[:300], encode, action="encode_prompt")
    reference.encode_special_tokens = True
    assert_same_ids(model, texts, encode)


def published_tokenizer(repository):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))


@pytest.fixture(scope="module")
def trained():
    return train_byte_pairs(mixed_texts(3000, seed=2), 2500)


def reference_for(split, vocabulary, merges):
    """The split as transformers builds it."""
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers
    from transformers import Qwen2Tokenizer, Qwen3_5Tokenizer, tokenization_utils_tokenizers
    from transformers.convert_slow_tokenizer import TikTokenConverter

    if "qwen" in split:
        family = Qwen3_5Tokenizer if split == "qwen35" else Qwen2Tokenizer
        return family(vocab=vocabulary, merges=merges).backend_tokenizer
    if split in ("llama-bpe", "tekken", "gpt-4o", "glm4"):
        # Without their merges, the last tokens can only be found whole.
        tokenizer = Tokenizer(models.BPE(vocabulary, merges[:100], ignore_merges=True))
        pattern = inspect.signature(TikTokenConverter).parameters["pattern"].default
        if split == "tekken":  # It has this one only to repair Mistral's files with.
            source = inspect.getsource(tokenization_utils_tokenizers)
            (pattern,) = re.findall(r'r"(.*\\p\{Lu\}.*)"', source)
        if split == "gpt-4o":
            pattern = O200K_PATTERN
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(pattern), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        return tokenizer
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    repository = REAL_MODEL if split == "smollm" else "openai-community/gpt2"
    tokenizer.pre_tokenizer = published_tokenizer(repository).pre_tokenizer
    return tokenizer


@pytest.mark.parametrize(
    "split",
    [
        "gpt-2",
        "smollm",
        "llama-bpe",
        "qwen2",
        "qwen35",
        "deepseek-r1-qwen",
        "tekken",
        "gpt-4o",
        "glm4",
    ],
)
def test_each_split_matches_tokenizers(split, trained, tmp_path):
    from tokenizers import AddedToken

    reference = reference_for(split, *trained)
    reference.add_special_tokens(["<|im_end|>", "<|endoftext|>"])
    reference.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "<thin")])
    model = write_byte_pairs(tmp_path / "m.gguf", reference, split)
    assert_matches_tokenizers(model, reference)


def test_gpt2_matches_tokenizers_and_decodes(tmp_path):
    reference = published_tokenizer("openai-community/gpt2")
    model = write_byte_pairs(tmp_path / "m.gguf", reference, "gpt-2")
    assert_matches_tokenizers(model, reference)
    # Random tokens also make broken characters.
    rng = random.Random(3)
    replies = [rng.choices(range(top), k=20) for top in (256, 50257) for _ in range(500)]
    found = results([{"action": "decode", "tokens": tokens} for tokens in replies], model)
    assert found == reference.decode_batch(replies)


def test_the_converted_real_model_matches_tokenizers(real_q8):
    assert_matches_tokenizers(real_q8, published_tokenizer(REAL_MODEL))


@pytest.mark.parametrize("split", ["qwen35", "gpt-4o"])
def test_lines_of_a_megabyte_match_tokenizers(split, trained, tmp_path):
    """Any quadratic step would take minutes to hours on these."""
    reference = reference_for(split, *trained)
    model = write_byte_pairs(tmp_path / "m.gguf", reference, split)
    lines = ["日本語" * 120_000, " " * 1_000_000 + "x", "a" + "\u0301\u0323" * 250_000]
    assert_same_ids(model, lines, lambda text: reference.encode(text).ids)


def test_the_command_prints_ids_and_reads_no_control_tokens(real_q8):
    reference = published_tokenizer(REAL_MODEL)
    reference.encode_special_tokens = True
    text = "日本語 😀\xa0word 2024 <|im_end|>\r\n" + "one long line, " * 70_000
    for sent in ["", text]:
        printed = diemux("tokenize", "--model", real_q8, stdin=sent.encode()).stdout
        assert json.loads(printed) == reference.encode(sent).ids


def test_the_command_refuses_other_encodings(real_q8):
    refusal = diemux("tokenize", "--model", real_q8, stdin="café!".encode("latin-1"), expect=1)
    assert b"not UTF-8 at byte 3" in refusal.stderr
    assert refusal.stdout == b""


def train_pieces(space_prefix, symbols=()):
    import sentencepiece

    trained_model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(mixed_texts(2000, seed=4)),
        model_writer=trained_model,
        model_type="bpe",
        vocab_size=700,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        add_dummy_prefix=space_prefix,
        user_defined_symbols=list(symbols),
        num_threads=1,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=trained_model.getvalue())


def write_pieces(path, reference, space_prefix, symbols=()):
    from gguf import TokenType

    ids = range(reference.vocab_size())
    kinds = {
        TokenType.UNKNOWN: reference.is_unknown,
        TokenType.CONTROL: reference.is_control,
        TokenType.BYTE: reference.is_byte,
        TokenType.USER_DEFINED: lambda i: reference.id_to_piece(i) in symbols,
    }
    return write_vocabulary(
        path,
        "llama",
        [reference.id_to_piece(i) for i in ids],
        [next((kind for kind, test in kinds.items() if test(i)), TokenType.NORMAL) for i in ids],
        token_scores=[reference.get_score(i) for i in ids],
        add_space_prefix=space_prefix,
        bos_token_id=reference.bos_id(),
        eos_token_id=reference.eos_id(),
    )


@pytest.fixture(scope="module", params=[True, False], ids=["space prefix", "no prefix"])
def pieces(request, tmp_path_factory):
    """A SentencePiece model with Llama 2's settings, and its GGUF."""
    reference = train_pieces(request.param)
    path = tmp_path_factory.mktemp("pieces") / "m.gguf"
    return reference, write_pieces(path, reference, request.param)


def test_pieces_match_sentencepiece(pieces):
    reference, model = pieces
    assert_same_ids(model, TEXTS, reference.encode)
    texts = [text for text in TEXTS if text and "\u2581" not in text]
    replies = [{"action": "decode", "tokens": reference.encode(text)} for text in texts]
    prefix = " " if reference.encode("x", out_type=str)[0].startswith("\u2581") else ""
    assert results(replies, model) == [prefix + text for text in texts]


def test_pieces_around_control_tokens_match_llama_cpp(pieces):
    _, model = pieces

    def llama_tokenize(text):
        command = [
            "llama-tokenize",
            "-m",
            model,
            "--ids",
            "--stdin",
            "--no-escape",
            "--log-disable",
        ]
        done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
        return json.loads(done.stdout)

    text = "[INST] the quick café [/INST] don't</s><s>[INST]  日本語\n😀</s> the"
    assert_same_ids(model, [text], llama_tokenize, action="encode_prompt")


# Gemma 3 has tokens like these, which are found before anything is merged.
RUNS = ["\n", "\n\n", "▁▁", "▁▁▁", "\t", "<think>"]


def test_gemma_3_matches_sentencepiece(tmp_path):
    reference = train_pieces(False, RUNS)
    model = write_pieces(tmp_path / "m.gguf", reference, False, RUNS)
    texts = [text for text in TEXTS if "▁" not in text]
    assert_same_ids(model, texts, reference.encode)
    replies = [{"action": "decode", "tokens": reference.encode(text)} for text in texts]
    assert results(replies, model) == texts


@pytest.mark.parametrize("name", ["gemma-4", "bert-bge"])
def test_published_vocabularies_give_the_recorded_ids(name):
    """llama.cpp has recorded them from the models' own tokenizers."""
    model = llama_cpp_models() / f"ggml-vocab-{name}.gguf"
    texts = model.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = model.with_suffix(".gguf.out").read_text().splitlines()
    expected = dict(zip(texts[: len(lines)], lines, strict=True))
    assert len(expected) > 40
    assert_same_ids(model, list(expected), lambda text: list(map(int, expected[text].split())))


def converted(reference, folder):
    """A GGUF that `diemux pull` has made of this tokenizer and some weights."""
    from transformers import LlamaConfig, LlamaForCausalLM

    settings = COMMON | {"vocab_size": reference.get_vocab_size(), "tie_word_embeddings": True}
    LlamaForCausalLM(LlamaConfig(**settings)).save_pretrained(folder)
    reference.save(str(folder / "tokenizer.json"))
    diemux("pull", folder, "--out", folder / "m.gguf")
    return folder / "m.gguf"


def key_of(model, key):
    from gguf import GGUFReader

    return GGUFReader(model).fields[f"tokenizer.ggml.{key}"].contents()


@pytest.mark.parametrize("split", ["tekken", "gpt-4o", "glm4"])
def test_a_converted_split_matches_tokenizers(split, trained, tmp_path):
    reference = reference_for(split, *trained)
    reference.add_special_tokens(["<|im_end|>", "<|endoftext|>", *["[gMASK]"] * (split == "glm4")])
    model = converted(reference, tmp_path)
    assert key_of(model, "pre") == split
    assert_matches_tokenizers(model, reference)


@pytest.mark.parametrize("generation", [3, 4])
def test_a_converted_gemma_matches_tokenizers(generation, tmp_path):
    from tokenizers import AddedToken
    from transformers import GemmaTokenizer
    from transformers.convert_slow_tokenizer import generate_merges

    trained = train_pieces(False, RUNS)
    ids = {trained.id_to_piece(i): i for i in range(len(trained))}
    merges = generate_merges(ids, {piece: trained.get_score(i) for piece, i in ids.items()})
    # With some merges gone, not every pair that spells a token may be joined.
    merges = [merge for index, merge in enumerate(merges) if generation == 3 or index % 5 > 0]
    reference = GemmaTokenizer(ids, merges, bos_token="<s>", eos_token="</s>").backend_tokenizer
    if generation == 3:
        reference.add_tokens([AddedToken(text, normalized=False) for text in RUNS])
    model = converted(reference, tmp_path)
    assert key_of(model, "model") == "gemma4"
    reference.encode_special_tokens = True
    texts = [text for text in TEXTS if "▁" not in text] + ["a b " * 100_000]
    expected = {text: reference.encode(text, add_special_tokens=False).ids for text in texts}
    assert_same_ids(model, texts, expected.get)
    assert results([{"action": "decode", "tokens": expected[t]} for t in texts], model) == texts


@pytest.mark.parametrize(
    ("lowercase", "strip_accents"), [(True, None), (True, False), (False, None), (False, True)]
)
def test_converted_word_pieces_match_tokenizers(lowercase, strip_accents, tmp_path):
    from tokenizers import normalizers, trainers

    reference = published_tokenizer("sentence-transformers/all-MiniLM-L6-v2")
    reference.no_padding()
    reference.no_truncation()
    if (lowercase, strip_accents) != (True, None):  # The published pieces would hardly tell.
        reference.normalizer = normalizers.BertNormalizer(True, True, strip_accents, lowercase)
        special = ["[PAD]", *(f"[{i}]" for i in range(99)), "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        trainer = trainers.WordPieceTrainer(vocab_size=600, special_tokens=special)
        # GGUF cannot tell a later piece that begins with ▁ from a first one.
        corpus = [text.replace("▁", "") for text in mixed_texts(300, seed=5)]
        reference.train_from_iterator(corpus, trainer)
    model = converted(reference, tmp_path)
    reference.encode_special_tokens = True
    texts = [*TEXTS, "a" * 100, "a" * 101, "[SEP] ##s"]
    assert_same_ids(model, texts, lambda text: reference.encode(text).ids, "encode_passage")
    pairs = list(pairwise(texts[1:100]))
    found = results([{"action": "encode_pair", "texts": pair} for pair in pairs], model)
    expected = reference.encode_batch(pairs)
    assert found == [[each.ids, each.type_ids.count(0)] for each in expected]
