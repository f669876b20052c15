"""Solve Gymnasium's CartPole-v1 by proximal policy optimisation, with a learner and several actor processes.

python examples/cartpole.py --plot cartpole.png

The learner publishes the policy's weights in shared memory. Each actor copies them, plays, and sends back what it
saw. The task is solved when the last 100 episodes have a mean return of 475.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray
from tqdm import trange

import eager
from eager import Tensor, nn, ops, optim

GOAL, WINDOW = 475, 100
HORIZON = 512  # steps that each actor plays in a round
EPOCHS, BATCH = 8, 256
DISCOUNT, TRACE_DECAY, CLIP = 0.99, 0.95, 0.2

# For each step: the state, the action, the reward, the next state, whether the pole fell, whether the episode ended.
Steps = list[NDArray[Any]]


def network(outputs: int) -> nn.Cell:
    return nn.SequentialCell(
        nn.Dense(4, 64, weight_init="xavier_normal", activation="tanh"),
        nn.Dense(64, 64, weight_init="xavier_normal", activation="tanh"),
        nn.Dense(64, outputs, weight_init=nn.Normal(0.01), bias_init=0),
    )


def act(shared: nn.SharedParameters, learner: Connection, seed: int) -> None:
    """An actor. Whenever the learner asks, it plays with the latest weights and sends the steps and the returns."""
    policy, read = network(2), nn.BatchRead()
    chance_of_right = eager.jit(lambda state: ops.softmax(policy(state))[1])
    game, rng = gymnasium.make("CartPole-v1"), np.random.default_rng(seed)
    state, total = game.reset(seed=int(rng.integers(2**31)))[0], 0.0
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):  # the learner has finished
        while horizon := learner.recv():
            read(policy.trainable_params(), shared)
            steps, returns = [], []
            for _ in range(horizon):
                action = int(rng.random() < chance_of_right(state).item())
                following, reward, fell, timed_out, _info = game.step(action)
                steps.append((state, action, reward, following, fell, fell or timed_out))
                state, total = following, total + float(reward)
                if fell or timed_out:
                    returns.append(total)
                    state, total = game.reset()[0], 0.0
            learner.send(([np.array(column) for column in zip(*steps, strict=True)], returns))


@contextmanager
def started_actors(shared: nn.SharedParameters, seeds: list[int]) -> Iterator[list[Connection]]:
    """A connection to each of some new actors, which end with the block."""
    context, connections = multiprocessing.get_context("spawn"), []
    with ExitStack() as cleanup:
        for seed in seeds:
            ours, theirs = context.Pipe()
            actor = context.Process(target=act, args=(shared, theirs, seed))
            actor.start()
            theirs.close()  # so that an actor's death is an EOFError here, and not an endless wait
            cleanup.callback(actor.join)
            connections.append(cleanup.enter_context(ours))
        yield connections


def log_chances(policy: nn.Cell, states: Any, actions: Any) -> Tensor:
    return -ops.cross_entropy(policy(states), actions, reduction="none")


def examples_from(steps: Steps, policy: nn.Cell, critic: nn.Cell) -> list[Tensor]:
    """States, actions, their log-probabilities, generalised advantage estimates, and targets for the critic."""
    states, actions, rewards, following, fell, ended = steps
    values, next_values = (np.asarray(critic(each))[:, 0] for each in (states, following))
    # Scaled so that a state's value is at most 1.
    advantages = ((1 - DISCOUNT) * rewards + DISCOUNT * next_values * ~fell - values).astype(np.float32)
    for t in reversed(range(len(advantages) - 1)):
        if not ended[t]:
            advantages[t] += DISCOUNT * TRACE_DECAY * advantages[t + 1]
    columns = states, actions, log_chances(policy, states, actions), advantages, advantages + values
    return [eager.array(each) for each in columns]


def training_step(policy: nn.Cell, critic: nn.Cell, rounds: int, steps_per_round: int) -> Callable[..., None]:
    weights = policy.trainable_params() + critic.trainable_params()
    optimizer = optim.Adam(weights, optim.LinearDecay(1e-3, rounds * steps_per_round))

    def loss(states: Tensor, actions: Tensor, before: Tensor, advantages: Tensor, targets: Tensor) -> Tensor:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        ratio = eager.exp(log_chances(policy, states, actions) - before)
        gain = eager.minimum(ratio * advantages, eager.clip(ratio, 1 - CLIP, 1 + CLIP) * advantages)
        return ops.mse_loss(critic(states)[:, 0], targets) - gain.mean()

    def step(examples: list[Tensor], rows: Tensor) -> None:
        gradients = eager.grad(loss, None, weights=weights)(*[each[rows] for each in examples])
        optimizer(optim.clip_by_global_norm(gradients, 0.5))

    return eager.jit(step)


def solved(returns: list[float]) -> bool:
    return len(returns) >= WINDOW and sum(returns[-WINDOW:]) >= GOAL * WINDOW


def learn(actors: int, rounds: int, seed: int) -> list[float]:
    """The learner. It gives every episode's return."""
    eager.random.seed(seed)
    policy, critic, write = network(2), network(1), nn.BatchWrite()
    step = training_step(policy, critic, rounds, EPOCHS * actors * HORIZON // BATCH)
    returns: list[float] = []
    with (
        nn.SharedParameters(policy.trainable_params()) as shared,
        started_actors(shared, [seed * actors + i for i in range(actors)]) as connections,
        trange(rounds, unit="round") as progress,
    ):
        for _ in progress:
            for each in connections:
                each.send(HORIZON)
            parts = []
            for each in connections:
                steps, finished = each.recv()
                parts.append(examples_from(steps, policy, critic))
                returns += finished
            progress.set_postfix_str(f"mean return {np.mean(returns[-WINDOW:]):.0f}", refresh=False)
            if solved(returns):
                break
            examples = [eager.concat(column) for column in zip(*parts, strict=True)]
            for _ in range(EPOCHS):
                for rows in eager.random.permutation(actors * HORIZON).reshape(-1, BATCH):
                    step(examples, rows)
            write(shared, policy.trainable_params())
    return returns


def plot(path: Path, returns: list[float]) -> None:
    from matplotlib.figure import Figure  # here, so that the actors do not load it

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(returns, ".", alpha=0.4, label="episode")
    axes.plot([np.mean(returns[: i + 1][-WINDOW:]) for i in range(len(returns))], label=f"mean of the last {WINDOW}")
    axes.axhline(GOAL, color="grey", linestyle="--", label="solved")
    axes.set(xlabel="episode", ylabel="return")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--actors", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=150, help="give up after this many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="save the returns in this file")
    options = parser.parse_args()
    if options.actors < 1 or options.rounds < 1:
        parser.error("--actors and --rounds must be at least 1")

    start = time.perf_counter()
    returns = learn(options.actors, options.rounds, options.seed)
    print(
        f"{'solved' if solved(returns) else 'not solved'} after {len(returns)} episodes and "
        f"{time.perf_counter() - start:.1f} s: mean return {np.mean(returns[-WINDOW:]):.1f}"
    )
    if options.plot:
        plot(options.plot, returns)


if __name__ == "__main__":
    main()
