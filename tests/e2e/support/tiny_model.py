"""Tiny random GGUF models, written with numpy alone so that an offline GPU machine can make them.

They share no code with diemux, so a misreading of the format there does not cancel out here.
"""

import copy
import struct
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np


class Type(NamedTuple):
    id: int
    block_weights: int
    block_bytes: int
    scale_at: int = 0
    spread: float = 1  # Of random codes at scale 1.
    offset: float = 0  # The multiple of the scale, stored after it, that centres them.


TYPES = {
    "F32": Type(0, 1, 4),
    "F16": Type(1, 1, 2),
    "BF16": Type(30, 1, 2),
    "Q8_0": Type(8, 32, 34, 0, 74),
    "Q4_0": Type(2, 32, 18, 0, 4.6),
    "Q4_1": Type(3, 32, 20, 0, 4.6, -7.5),
    "Q5_0": Type(6, 32, 22, 0, 9.2),
    "Q5_1": Type(7, 32, 24, 0, 9.2, -15.5),
    "Q2_K": Type(10, 256, 84, 80, 14, 1.5),
    "Q3_K": Type(11, 256, 110, 108, 43),
    "Q4_K": Type(12, 256, 144, 0, 260, 7.5),
    "Q5_K": Type(13, 256, 176, 0, 530, 15.5),
    "Q6_K": Type(14, 256, 210, 208, 1370),
    "IQ3_XXS": Type(18, 256, 98, 0, 150),
    "IQ4_NL": Type(20, 32, 18, 0, 67),
    "IQ4_XS": Type(23, 256, 136, 0, 1240),
    "IQ3_S": Type(21, 256, 110, 0, 143),
    "IQ2_XXS": Type(16, 256, 66, 0, 50),
    "IQ2_XS": Type(17, 256, 74, 0, 55),
    "IQ2_S": Type(22, 256, 82, 0, 57),
    "IQ1_S": Type(19, 256, 50, 0, 7.4),
    "IQ1_M": Type(29, 256, 56, spread=7.4),
    "MXFP4": Type(39, 32, 17, spread=5.9),
    "Q1_0": Type(41, 128, 18),
}
ARCHITECTURES = ["llama", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"]
# Three special tokens, the 256 bytes, and enough more to make a number that no tile divides.
VOCABULARY = 301


class Tensor(NamedTuple):
    shape: tuple  # In GGUF's order: the first dimension is contiguous.
    type_id: int
    data: bytes


def f32(values):
    return Tensor(values.shape[::-1], 0, values.astype("<f4").tobytes())


def random_matrix(random, type_name, shape, deviation):
    """Quantized types get random codes, which reach cases that an encoder rarely produces."""
    kind = TYPES[type_name]
    count = int(np.prod(shape))
    if kind.block_weights == 1:
        values = random.standard_normal(count, np.float32) * np.float32(deviation)
        stored = {"F32": values, "F16": values.astype("<f2"), "BF16": values.view("<u2")[1::2]}
        return Tensor(shape, kind.id, stored[type_name].tobytes())
    blocks = random.integers(0, 256, (count // kind.block_weights, kind.block_bytes), np.uint8)
    scales = random.uniform(0.5, 1.5, (len(blocks), 1)) * deviation / kind.spread
    if kind.offset:
        halves = np.hstack([scales, scales * kind.offset])
    else:
        halves = scales * random.choice([-1, 1], scales.shape)
    fields = halves.astype("<f2").view(np.uint8)
    if type_name == "MXFP4":
        blocks[:, :1] = 128 + np.round(np.log2(scales))
    elif type_name == "IQ1_M":  # The scale is dealt out to the top nibbles of the last four pairs.
        nibbles = fields.view("<u2") >> np.array([0, 4, 8, 12]) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        blocks[:, kind.scale_at : kind.scale_at + fields.shape[1]] = fields
    return Tensor(shape, kind.id, blocks.tobytes())


@dataclass(frozen=True)
class Spec:
    architecture: str
    type: str = "F32"
    layers: int = 2
    width: int = 256
    hidden: int = 256
    heads: int = 4
    kv_heads: int = 2
    key_heads: int = 2  # Of the delta net.
    head_size: int = 64
    state_size: int = 32
    tied: bool = False
    fused_experts: bool = False
    mixtral: bool = False
    biases: bool = False  # On every projection.
    rope_factors: bool = False
    mtp: bool = False
    mtp_embedding: bool = False  # The MTP block has an embedding of its own.
    mtp_output: bool = False  # And an output matrix.

    def narrow(self, **changes):
        """Smaller, and with no width a multiple of 64."""
        sizes = {"width": 96, "hidden": 160, "head_size": 32}
        if self.architecture == "qwen2":  # Its heads always add up to the width.
            sizes |= {"width": 160, "hidden": 96, "head_size": 40}
        return replace(self, **sizes | changes)


class TinyModel:
    """`keys` and `tensors` may be changed before `save`."""

    EXPERTS, USED = 7, 3

    def __init__(self, spec):
        self.spec = spec
        self.keys = {"general.architecture": spec.architecture, **_tokenizer()}
        self.tensors = {}
        self._random = np.random.default_rng(1)
        self._hybrid = spec.architecture.startswith("qwen35")
        self.set(
            block_count=spec.layers + spec.mtp,
            context_length=1024,
            embedding_length=spec.width,
            feed_forward_length=spec.hidden,
        )
        self.set("attention.", layer_norm_rms_epsilon=1e-6)
        self._matrix("token_embd", spec.width, VOCABULARY, deviation=0.1 if spec.tied else 1)
        self._norm("output_norm", spec.width)
        if not spec.tied:
            self._matrix("output", spec.width, VOCABULARY)
        if spec.rope_factors:
            self.tensors["rope_freqs.weight"] = f32(np.linspace(1, 8, spec.head_size // 2))
        for layer in range(spec.layers + spec.mtp):
            self._layer(layer)

    def set(self, prefix="", **values):
        """Sets keys under the architecture's name."""
        for key, value in values.items():
            self.keys[f"{self.spec.architecture}.{prefix}{key}"] = value

    def trunk_alone(self):
        """The same model, as it is published without its MTP block."""
        trunk = self._with_tensors(lambda name: not name.startswith(f"blk.{self.spec.layers}."))
        trunk.set(block_count=self.spec.layers)
        del trunk.keys[f"{self.spec.architecture}.nextn_predict_layers"]
        return trunk

    def head_alone(self):
        """A separate head file, as llama.cpp's converter writes it: all but the trunk's layers."""
        block = f"blk.{self.spec.layers}."
        return self._with_tensors(lambda name: name.startswith(block) or "blk." not in name)

    def _with_tensors(self, is_kept):
        other = copy.copy(self)
        other.keys = dict(self.keys)
        other.tensors = {name: tensor for name, tensor in self.tensors.items() if is_kept(name)}
        return other

    def save(self, path):
        header = b"GGUF" + struct.pack("<IQQ", 3, len(self.tensors), len(self.keys))
        for key, value in self.keys.items():
            header += _string(key) + b"".join(_encode(value))
        offset = 0
        for name, (shape, type_id, data) in self.tensors.items():
            header += _string(name)
            header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, type_id, offset)
            offset += len(_padded(data))
        path.write_bytes(b"".join(map(_padded, [header, *(t.data for t in self.tensors.values())])))
        return path

    def _matrix(self, name, *shape, type_name=None, deviation=None):
        self.tensors[f"{name}.weight"] = random_matrix(
            self._random, type_name or self.spec.type, shape, deviation or shape[0] ** -0.5
        )

    def _projection(self, name, columns, rows, bias=False):
        self._matrix(name, columns, rows)
        if bias or self.spec.biases:
            self.tensors[f"{name}.bias"] = f32(self._random.normal(0, 0.5, rows))

    def _norm(self, name, length):
        self.tensors[f"{name}.weight"] = f32(self._random.uniform(0.5, 1.5, length))

    def _layer(self, layer):
        spec, block = self.spec, f"blk.{layer}."
        self._norm(block + "attn_norm", spec.width)
        self._norm(block + ("post_attention_norm" if self._hybrid else "ffn_norm"), spec.width)
        if self._hybrid and layer % 2 == 0 and layer < spec.layers:
            self._delta_net(block)
        else:
            self._attention(block)
        if spec.architecture.endswith("moe") or spec.mixtral:
            self._experts(block)
        else:
            self._feed_forward(block, "", spec.hidden)
        if layer == spec.layers:
            self.set(nextn_predict_layers=1)
            self._matrix(block + "nextn.eh_proj", 2 * spec.width, spec.width)
            for name in ("enorm", "hnorm", "shared_head_norm"):
                self._norm(block + "nextn." + name, spec.width)
            if spec.mtp_embedding:
                self._matrix(block + "nextn.embed_tokens", spec.width, VOCABULARY, deviation=1)
            if spec.mtp_output:
                self._matrix(block + "nextn.shared_head_head", spec.width, VOCABULARY)

    def _attention(self, block):
        spec, size = self.spec, self.spec.head_size
        self.set("attention.", head_count=spec.heads, head_count_kv=spec.kv_heads)
        self.set("attention.", key_length=size, value_length=size)
        self.set("rope.", freq_base=5e4, dimension_count=size // 4 if self._hybrid else size)
        bias = spec.architecture == "qwen2"
        queries = spec.heads * size * (2 if self._hybrid else 1)
        self._projection(block + "attn_q", spec.width, queries, bias)
        self._projection(block + "attn_k", spec.width, spec.kv_heads * size, bias)
        self._projection(block + "attn_v", spec.width, spec.kv_heads * size, bias)
        self._projection(block + "attn_output", spec.heads * size, spec.width)
        if spec.architecture.startswith("qwen3"):
            self._norm(block + "attn_q_norm", size)
            self._norm(block + "attn_k_norm", size)

    def _delta_net(self, block):
        spec = self.spec
        width, size = spec.width, spec.state_size
        inner = spec.key_heads * max(128, 2 * size)
        heads, channels = inner // size, inner + 2 * spec.key_heads * size
        pairs = self.spec.head_size // 8
        self.set(full_attention_interval=2)
        self.set("rope.", dimension_sections=[(pairs + 2) // 3, (pairs + 1) // 3, pairs // 3, 0])
        self.set("ssm.", conv_kernel=4, state_size=size, inner_size=inner)
        self.set("ssm.", group_count=spec.key_heads, time_step_rank=heads)
        self._matrix(block + "attn_qkv", width, channels)
        self._matrix(block + "attn_gate", width, inner)
        self._matrix(block + "ssm_alpha", width, heads)
        self._matrix(block + "ssm_beta", width, heads)
        self._matrix(block + "ssm_conv1d", 4, channels, type_name="F32")
        self._matrix(block + "ssm_out", inner, width)
        self._norm(block + "ssm_norm", size)
        decay, bias = -self._random.uniform(0.05, 0.5, heads), self._random.normal(0, 1, heads)
        decay[1], bias[1] = -0.001, 100  # A softplus without a guard overflows here.
        self.tensors[block + "ssm_a"] = f32(decay)
        self.tensors[block + "ssm_dt.bias"] = f32(bias)

    def _feed_forward(self, block, suffix, hidden):
        self._projection(f"{block}ffn_gate{suffix}", self.spec.width, hidden)
        self._projection(f"{block}ffn_up{suffix}", self.spec.width, hidden)
        self._projection(f"{block}ffn_down{suffix}", hidden, self.spec.width)

    def _experts(self, block):
        width, hidden = self.spec.width, self.spec.hidden
        self.set(expert_count=self.EXPERTS, expert_used_count=self.USED)
        if not self.spec.mixtral:
            self.set(expert_feed_forward_length=hidden, feed_forward_length=3 * hidden)
        self._matrix(block + "ffn_gate_inp", width, self.EXPERTS, type_name="F32")
        if self.spec.fused_experts:
            self._matrix(block + "ffn_gate_up_exps", width, 2 * hidden, self.EXPERTS)
        else:
            self._matrix(block + "ffn_gate_exps", width, hidden, self.EXPERTS)
            self._matrix(block + "ffn_up_exps", width, hidden, self.EXPERTS)
        self._matrix(block + "ffn_down_exps", hidden, width, self.EXPERTS)
        if self._hybrid:
            self.set(expert_shared_feed_forward_length=2 * hidden)
            self._matrix(block + "ffn_gate_inp_shexp", width, type_name="F32")
            self._feed_forward(block, "_shexp", 2 * hidden)


def _tokenizer():
    """SentencePiece with byte tokens, because llama.cpp takes text."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [2, 3, 3] + [6] * 256 + [1] * (VOCABULARY - len(tokens))
    tokens += [chr(0x3B1 + i) for i in range(VOCABULARY - len(tokens))]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": [0.0] * VOCABULARY,
        "tokenizer.ggml.token_type": kinds,
    }


def _string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _encode(value, in_array=False):
    """GGUF's type id and the value, both as bytes."""
    if isinstance(value, list):
        items = [_encode(item, in_array=True) for item in value]
        body = items[0][0] + struct.pack("<Q", len(items)) + b"".join(item[1] for item in items)
        return struct.pack("<I", 9), body
    if isinstance(value, str):
        return struct.pack("<I", 8), _string(value)
    formats = {bool: (7, "<?"), float: (6, "<f"), int: (5, "<i") if in_array else (4, "<I")}
    type_id, code = formats[type(value)]
    return struct.pack("<I", type_id), struct.pack(code, value)


def _padded(data):
    return data + bytes(-len(data) % 32)
