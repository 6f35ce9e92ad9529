"""Qwen3.5's trunk and its MTP head in float64, with numpy alone.

`model` is a TinyModel, or comes from read_model(). That, and types other than F32, F16 and BF16,
need the gguf package. Every draft is computed from the first token on, so no state can be stale.

The head's row s takes token s + 1 and the trunk's state at position s, after output_norm. It is
rotated for position s, and attends to the head's rows up to s.
"""

from types import SimpleNamespace

import numpy as np


def read_model(path):
    from gguf import GGUFReader

    reader = GGUFReader(path)
    return SimpleNamespace(
        keys={key: field.contents() for key, field in reader.fields.items()},
        tensors={
            tensor.name: (tensor.shape.tolist(), tensor.tensor_type, tensor.data.tobytes())
            for tensor in reader.tensors
        },
    )


def trunk_logits(model, tokens):
    """One row for each token."""
    network = _Network(model)
    return network.trunk_states(tokens) @ network.output.T


def draft_logits(model, tokens, count):
    """The logits of `count` drafts that follow `tokens`, each chained on the last one's argmax.

    The trunk has seen all tokens but the last.
    """
    network = _Network(model)
    states, following = network.trunk_states(tokens[:-1]), list(tokens[1:])
    output = network.weights.get(network.head_block + "nextn.shared_head_head", network.output)
    drafts = []
    for _ in range(count):
        state = network.head_states(following, states)[-1]
        drafts.append(output @ state)
        following.append(int(drafts[-1].argmax()))
        states = np.vstack([states, state])
    return drafts


def _values(shape, type_id, data):
    if type_id in (0, 1):
        values = np.frombuffer(data, "<f2" if type_id else "<f4")
    elif type_id == 30:
        values = (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4")
    else:
        from gguf import GGMLQuantizationType, dequantize

        values = dequantize(np.frombuffer(data, np.uint8), GGMLQuantizationType(type_id))
    return values.astype(np.float64).reshape(shape[::-1])


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def _silu(x):
    return x * _sigmoid(x)


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class _Network:
    """Activations are [position, ...], and matrices [out, in]."""

    def __init__(self, model):
        prefix = model.keys["general.architecture"] + "."
        self.keys = {key.removeprefix(prefix): value for key, value in model.keys.items()}
        self.weights = {
            name.removesuffix(".weight"): _values(*tensor) for name, tensor in model.tensors.items()
        }
        self.epsilon = self.keys["attention.layer_norm_rms_epsilon"]
        self.layers = self.keys["block_count"] - self.keys.get("nextn_predict_layers", 0)
        self.head_block = f"blk.{self.layers}."
        self.embedding = self.weights["token_embd"]
        self.output = self.weights.get("output", self.embedding)

    def trunk_states(self, tokens):
        x = self.embedding[list(tokens)]
        for layer in range(self.layers):
            attends = (layer + 1) % self.keys["full_attention_interval"] == 0
            x = self._layer(f"blk.{layer}.", self._attention if attends else self._delta_net, x)
        return self._norm("output_norm", x)

    def head_states(self, following, states):
        nextn = self.head_block + "nextn."
        embedded = self.weights.get(nextn + "embed_tokens", self.embedding)[following]
        both = [self._norm(nextn + "enorm", embedded), self._norm(nextn + "hnorm", states)]
        x = self._project(nextn + "eh_proj", np.hstack(both))
        x = self._layer(self.head_block, self._attention, x)
        return self._norm(nextn + "shared_head_norm", x)

    def _layer(self, block, mixer, x):
        x = x + mixer(block, self._norm(block + "attn_norm", x))
        normed = self._norm(block + "post_attention_norm", x)
        if block + "ffn_gate_inp" in self.weights:
            return x + self._experts(block, normed)
        return x + self._feed_forward(block, "", normed)

    def _norm(self, name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + self.epsilon) * self.weights[name]

    def _project(self, name, x):
        return x @ self.weights[name].T + self.weights.get(name + ".bias", 0)

    def _rotate(self, x):
        """The first dimensions of each head turn, i with i + half."""
        half = self.keys["rope.dimension_count"] // 2
        frequencies = float(self.keys["rope.freq_base"]) ** -(np.arange(half) / half)
        angles = np.arange(len(x))[:, None, None] * frequencies
        turned = (x[..., :half] + 1j * x[..., half : 2 * half]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag, x[..., 2 * half :]], -1)

    def _attention(self, block, x):
        size, heads = self.keys["attention.key_length"], self.keys["attention.head_count"]
        queries, gates = np.split(
            self._project(block + "attn_q", x).reshape(len(x), heads, 2 * size), 2, -1
        )
        keys, values = (
            self._project(block + name, x).reshape(len(x), -1, size)
            for name in ("attn_k", "attn_v")
        )
        queries = self._rotate(self._norm(block + "attn_q_norm", queries))
        keys = self._rotate(self._norm(block + "attn_k_norm", keys))
        keys, values = (part.repeat(heads // part.shape[1], 1) for part in (keys, values))
        scores = np.einsum("qhd,khd->hqk", queries, keys) / np.sqrt(size)
        shares = _softmax(np.where(np.tri(len(x), dtype=bool), scores, -np.inf))
        mixed = np.einsum("hqk,khd->qhd", shares, values) * _sigmoid(gates)
        return self._project(block + "attn_output", mixed.reshape(len(x), -1))

    def _delta_net(self, block, x):
        size, key_heads = self.keys["ssm.state_size"], self.keys["ssm.group_count"]
        taps = self.weights[block + "ssm_conv1d"].T
        inputs = np.pad(self._project(block + "attn_qkv", x), [(len(taps) - 1, 0), (0, 0)])
        convolved = _silu(sum(tap * inputs[i : i + len(x)] for i, tap in enumerate(taps)))
        queries, keys, values = np.split(
            convolved.reshape(len(x), -1, size), [key_heads, 2 * key_heads], 1
        )
        heads = values.shape[1]
        queries, keys = (
            (part / np.sqrt((part * part).sum(-1, keepdims=True) + self.epsilon))[
                :, np.arange(heads) % key_heads
            ]
            for part in (queries, keys)
        )
        steps = self._project(block + "ssm_alpha", x) + self.weights[block + "ssm_dt.bias"]
        decays = np.exp(self.weights[block + "ssm_a"] * np.logaddexp(0, steps))
        strengths = _sigmoid(self._project(block + "ssm_beta", x))

        state, read = np.zeros((heads, size, size)), np.empty_like(values)
        for i in range(len(x)):
            state *= decays[i, :, None, None]
            surprise = values[i] - np.einsum("hk,hkv->hv", keys[i], state)
            state += np.einsum("h,hk,hv->hkv", strengths[i], keys[i], surprise)
            read[i] = np.einsum("hk,hkv->hv", queries[i], state) / np.sqrt(size)
        gates = _silu(self._project(block + "attn_gate", x))
        gated = self._norm(block + "ssm_norm", read).reshape(len(x), -1) * gates
        return self._project(block + "ssm_out", gated)

    def _feed_forward(self, block, suffix, x):
        gate, up = (self._project(f"{block}ffn_{name}{suffix}", x) for name in ("gate", "up"))
        return self._project(f"{block}ffn_down{suffix}", _silu(gate) * up)

    def _experts(self, block, x):
        if block + "ffn_gate_up_exps" in self.weights:
            gates, ups = np.split(self.weights[block + "ffn_gate_up_exps"], 2, 1)
        else:
            gates, ups = (self.weights[f"{block}ffn_{name}_exps"] for name in ("gate", "up"))
        downs = self.weights[block + "ffn_down_exps"]
        shared_gate = _sigmoid(x @ self.weights[block + "ffn_gate_inp_shexp"].ravel())
        result = shared_gate[:, None] * self._feed_forward(block, "_shexp", x)
        for i, scores in enumerate(self._project(block + "ffn_gate_inp", x)):
            chosen = np.argsort(-scores)[: self.keys["expert_used_count"]]
            for expert, share in zip(chosen, _softmax(scores[chosen]), strict=True):
                hidden = _silu(gates[expert] @ x[i]) * (ups[expert] @ x[i])
                result[i] += share * (downs[expert] @ hidden)
        return result
