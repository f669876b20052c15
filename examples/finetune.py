"""Fine-tune a published GPT-2 on a text, in PyTorch's style: with ``loss.backward()`` and ``optimizer.step()``.

python examples/finetune.py                      # on Python's own language reference; downloads 350 MB the first time
python examples/finetune.py letters.txt --steps 200 --save letters.safetensors
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

from gpt2 import GPT2, MODEL, generate, load_model
from tqdm import trange

import eager
from eager import Tensor, ops, optim

BATCH, LENGTH = 4, 64


def loss_of(net: GPT2, rows: Tensor) -> Tensor:
    logits = net(rows[:, :-1])
    return ops.cross_entropy(logits.reshape(-1, logits.shape[-1]), rows[:, 1:].ravel())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, help="a file in UTF-8")
    parser.add_argument(
        "--model", default=MODEL, help=f"a name on the Hugging Face hub, or a folder (default: {MODEL})"
    )
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rate", type=float, default=1e-4, help="the learning rate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="write the new weights to this safetensors file")
    options = parser.parse_args()
    try:
        text = (
            " ".join("".join(topics.values()).split()) if options.text is None else options.text.read_text("utf-8-sig")
        )
        net, tokenizer = load_model(options.model)
        optimizer = optim.AdamW(net.trainable_params(), options.rate)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    tokens = eager.array(tokenizer.encode(text).ids, int)
    if len(tokens) < 2 * BATCH * LENGTH:
        parser.error(f"the text has {len(tokens)} tokens, and needs at least {2 * BATCH * LENGTH}")
    eager.random.seed(options.seed)
    rows = tokens[: len(tokens) // LENGTH * LENGTH].reshape(-1, LENGTH)
    held_out, rows = rows[:BATCH], rows[BATCH:]

    before = loss_of(net, held_out).item()
    for _ in (progress := trange(options.steps, unit="step")):
        with eager.enable_grad():
            optimizer.zero_grad()
            loss = loss_of(net, rows[eager.random.permutation(len(rows))[:BATCH]])
            loss.backward()
            optimizer.step()
        progress.set_postfix_str(f"loss {loss.item():.2f}", refresh=False)
    print(f"held-out loss {before:.2f} -> {loss_of(net, held_out).item():.2f}")
    prompt = held_out[0, :6].tolist()
    print(tokenizer.decode(prompt + [token for token, _ in generate(net, prompt, 40, 0.7)]))
    if options.save:
        eager.save(options.save, net.state_dict())


if __name__ == "__main__":
    main()
