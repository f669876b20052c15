"""Continue a text with a published GPT-2, a token at a time, with a key-value cache that is written in place.

python examples/gpt2.py "The capital of France is"    # downloads 350 MB the first time
python examples/gpt2.py --dtype bfloat16 --check      # also compares the logits with PyTorch's
python examples/gpt2.py --model folder                # reads config.json, tokenizer.json and model.safetensors there
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import eager
from eager import Tensor, nn, ops

MODEL = "distilbert/distilgpt2"
TOLERANCES = {"float32": 1e-4, "bfloat16": 3e-2}  # of the logits, as a share of the largest
PUBLISHED_NAMES = {"gamma": "weight", "beta": "bias", "embedding_table": "weight"}


class Attention(nn.Cell):
    def __init__(self, width: int, heads: int, dtype: Any) -> None:
        super().__init__()
        self.heads = heads
        self.c_attn, self.c_proj = nn.Dense(width, 3 * width, dtype=dtype), nn.Dense(width, width, dtype=dtype)

    def construct(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        batch, length, width = x.shape
        both = self.c_attn(x).reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        query, both = both[0], both[1:]
        if cache is not None:
            cache[..., start : start + length, :] = both
            both = cache[..., : start + length, :]
        y = ops.scaled_dot_product_attention(query, both[0], both[1], is_causal=start == 0)
        return self.c_proj(y.swapaxes(1, 2).reshape(batch, length, width))


class Perceptron(nn.Cell):
    def __init__(self, width: int, dtype: Any) -> None:
        super().__init__()
        self.c_fc, self.c_proj = nn.Dense(width, 4 * width, dtype=dtype), nn.Dense(4 * width, width, dtype=dtype)

    def construct(self, x: Tensor) -> Tensor:
        return self.c_proj(ops.gelu(self.c_fc(x), approximate=True))


class Block(nn.Cell):
    def __init__(self, width: int, heads: int, dtype: Any) -> None:
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width, dtype=dtype), Attention(width, heads, dtype)
        self.ln_2, self.mlp = nn.LayerNorm(width, dtype=dtype), Perceptron(width, dtype)

    def construct(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        x = x + self.attn(self.ln_1(x), cache, start)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Cell):
    """From tokens of shape ``(batch, length)`` to the logits of each next one. The attributes have the published names.

    With a ``cache``, the tokens are either the first ones, or the one that follows ``start`` others.
    """

    def __init__(self, config: Mapping[str, Any], dtype: Any = eager.float32) -> None:
        super().__init__()
        width, self.heads, self.context = config["n_embd"], config["n_head"], config["n_positions"]
        self.wte = nn.Embedding(config["vocab_size"], width, nn.Normal(0.02), dtype)
        self.wpe = nn.Embedding(self.context, width, nn.Normal(0.02), dtype)
        self.h = [Block(width, self.heads, dtype) for _ in range(config["n_layer"])]
        self.ln_f = nn.LayerNorm(width, dtype=dtype)

    def new_cache(self, batch: int, length: int) -> list[Tensor]:
        """For each block, room for keys and values."""
        table = self.wte.embedding_table
        shape = (2, batch, self.heads, length, table.shape[1] // self.heads)
        return [eager.zeros(shape, table.dtype, device=table.device) for _ in self.h]

    def construct(self, tokens: Tensor, cache: list[Tensor] | None = None, start: int = 0) -> Tensor:
        x = self.wte(tokens) + self.wpe.embedding_table[start : start + tokens.shape[1]]
        for i, block in enumerate(self.h):
            x = block(x, None if cache is None else cache[i], start)
        return ops.dense(self.ln_f(x), self.wte.embedding_table)


def published(path: str, x: Any) -> tuple[str, Any]:
    """The published name of the Parameter at ``path``, and ``x`` turned between that layout and ours."""
    owner, _, name = path.rpartition(".")
    return f"{owner}.{PUBLISHED_NAMES.get(name, name)}", x.T if name == "weight" else x


def torch_logits(state: Mapping[str, Any], heads: int, tokens: Any, cache: Any = None, start: int = 0) -> Any:
    """The same network in PyTorch. ``state`` has torch tensors, by our names and in our layouts."""
    from torch.nn import functional

    def dense(name: str, x: Any) -> Any:
        return functional.linear(x, state[f"{name}.weight"], state[f"{name}.bias"])

    def normalized(name: str, x: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], state[f"{name}.gamma"], state[f"{name}.beta"])

    table, stop = state["wte.embedding_table"], start + tokens.shape[1]
    x = functional.embedding(tokens, table) + state["wpe.embedding_table"][start:stop]
    for i in range(sum(name.endswith("ln_1.gamma") for name in state)):
        parts = dense(f"h.{i}.attn.c_attn", normalized(f"h.{i}.ln_1", x)).split(x.shape[-1], -1)
        query, key, value = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in parts)
        if cache is not None:
            cache[i][0, :, :, start:stop], cache[i][1, :, :, start:stop] = key, value
            key, value = cache[i][:, :, :, :stop]
        y = functional.scaled_dot_product_attention(query, key, value, is_causal=start == 0)
        x = x + dense(f"h.{i}.attn.c_proj", y.transpose(1, 2).flatten(2))
        y = functional.gelu(dense(f"h.{i}.mlp.c_fc", normalized(f"h.{i}.ln_2", x)), approximate="tanh")
        x = x + dense(f"h.{i}.mlp.c_proj", y)
    return functional.linear(normalized("ln_f", x), table)


def find_file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def load_model(model: str, dtype: Any = eager.float32) -> tuple[GPT2, Any]:
    """The network and its tokenizer, from a folder or by the model's name on the Hugging Face hub."""
    from tokenizers import Tokenizer

    config = json.loads(find_file(model, "config.json").read_bytes())
    if config.get("model_type") != "gpt2":
        raise ValueError(f"{model} is of the type {config.get('model_type')!r}, and this program runs only 'gpt2'")
    net, stored = GPT2(config, dtype), eager.load(find_file(model, "model.safetensors"))
    stored = {name.removeprefix("transformer."): each for name, each in stored.items()}
    names = {path: published(path, each)[0] for path, each in net.parameters_and_names()}
    found = {path: published(path, stored[name])[1] for path, name in names.items() if name in stored}
    net.load_state_dict({path: each.astype(dtype) for path, each in found.items()})
    return net, Tokenizer.from_str(find_file(model, "tokenizer.json").read_text(encoding="utf-8")).compile()


def generate(net: GPT2, prompt: list[int], count: int, temperature: float) -> Iterator[tuple[int, Tensor]]:
    """Each new token, with the logits that it was drawn from."""
    cache, tokens, start = net.new_cache(1, len(prompt) + count), prompt, 0
    for _ in range(count):
        logits = net(eager.array([tokens]), cache, start)[0, -1].astype(eager.float32)
        noise = -eager.log(-eager.log(eager.random.random(len(logits))))  # the largest sum is a draw from the softmax
        start, tokens = start + len(tokens), [(logits + temperature * noise).argmax().item()]
        yield tokens[0], logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="The first thing to know about a lighthouse is")
    parser.add_argument(
        "--model", default=MODEL, help=f"a name on the Hugging Face hub, or a folder (default: {MODEL})"
    )
    parser.add_argument("--tokens", type=int, default=40, help="how many to add")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 always takes the likeliest token")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check", action="store_true", help="fail unless PyTorch, in float32, gives like logits")
    options = parser.parse_args()
    try:
        net, tokenizer = load_model(options.model, options.dtype)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or not 0 < options.tokens <= net.context - len(prompt) or not options.temperature >= 0:
        parser.error(f"give a prompt, a temperature of 0 or more, and from 1 to {net.context} tokens with the prompt's")

    eager.random.seed(options.seed)
    start = time.perf_counter()
    tokens, logits = zip(*generate(net, prompt, options.tokens, options.temperature), strict=True)
    print(tokenizer.decode([*prompt, *tokens]))
    print(f"\n{len(tokens) / (time.perf_counter() - start):.0f} tokens a second, in {options.dtype}")
    if options.check:
        import torch

        state = {path: torch.tensor(each.astype(eager.float32).numpy()) for path, each in net.state_dict().items()}
        expected = torch_logits(state, net.heads, torch.tensor([[*prompt, *tokens[:-1]]]))[0, len(prompt) - 1 :].numpy()
        difference = np.abs(eager.stack(logits).numpy() - expected).max() / np.abs(expected).max()
        print(f"largest difference from PyTorch's logits, as a share of the largest: {difference:.1e}")
        if not difference <= TOLERANCES[options.dtype]:
            sys.exit(f"the logits differ from PyTorch's by more than {TOLERANCES[options.dtype]}")


if __name__ == "__main__":
    main()
