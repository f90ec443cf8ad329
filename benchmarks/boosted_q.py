"""Boosted Q-learning

A task is solved when the greedy policy's mean over 100 unseen episodes reaches the task's threshold: 195 on
CartPole with 200 steps, 475 on CartPole-v1, −100 on Acrobot-v1. Times are CPU seconds on one thread, without
imports. Episodes, times and returns are medians over the seeds.

- **dpic** is `--algo gbt` with its defaults. It decides for itself when to stop, and its trials count toward
  its episodes and its time. The final policy is then scored once.
- **Refit every step** is the usual way to put LightGBM in a Q-learning loop: a memory of 1,000 steps and a
  new model of 100 trees for each action after every step. It is stopped after 60 seconds.
- **DQN** is Stable-Baselines3's, with the RL Zoo's tuned settings for CartPole, for up to 50,000 steps.

The two peers are scored off the clock, every 200 and 1,024 steps, and stop at their first pass.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from benchmarks.harness import remembered, table
from dpic.rollout.seeds import evaluation_seeds, training_seeds
from dpic.rollout.task import Task, open_task
from dpic.teachers.train.experience import play_together

# The environment, its limit of steps, and the return that solves it.
TASKS = {
    "CartPole, 200 steps": ("CartPole-v1", 200, 195),
    "CartPole-v1": ("CartPole-v1", 500, 475),
    "Acrobot-v1": ("Acrobot-v1", 500, -100),
}
BASELINE_SECONDS = 60

Act = Callable[[np.ndarray], np.ndarray]
Learning = Iterator[tuple[Act, int]]
"""Pauses now and then to give its greedy policy and its count of episodes."""


def dpic_learning(task: Task, seed: int, target: float) -> Learning:
    from dpic.teachers.train.fitted_q import fitted_q

    result = fitted_q(task, seed=seed, target_return=target)
    yield result.teacher.act, result.episodes


def refit_learning(task: Task, seed: int, target: float) -> Learning:
    import lightgbm

    env, random, seeds = task.make(), np.random.default_rng(seed), training_seeds(seed)
    memory: deque[Any] = deque(maxlen=1000)
    models: list[Any] = []

    def q_values(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([model.predict(rows) for model in models] or np.zeros((2, len(rows))))

    state, episodes, steps, start = env.reset(seed=next(seeds))[0], 1, 0, time.process_time()
    while time.process_time() - start < BASELINE_SECONDS:
        explores = random.random() < max(0.05, 0.995**steps)
        action = int(random.integers(2) if explores else q_values(state[None]).argmax())
        after, reward, terminated, truncated, _ = env.step(action)
        memory.append((state, action, -float(reward) if terminated else reward, after, terminated))
        state, steps = after, steps + 1
        if terminated or truncated:
            state, episodes = env.reset(seed=next(seeds))[0], episodes + 1
        if steps >= 20:
            states, actions, rewards, afters, ends = map(np.array, zip(*memory, strict=True))
            targets = q_values(states)
            targets[np.arange(len(states)), actions] = rewards + 0.95 * ~ends * q_values(afters).max(axis=1)
            settings = {"verbose": -1, "num_threads": 1}
            models[:] = [
                lightgbm.train(settings, lightgbm.Dataset(states, each.copy())) for each in targets.T
            ]
        if steps % 200 == 0:
            paused = time.process_time()
            yield (lambda rows: q_values(rows).argmax(axis=1)[:, None]), episodes
            start += time.process_time() - paused
    yield (lambda rows: q_values(rows).argmax(axis=1)[:, None]), episodes


def dqn_learning(task: Task, seed: int, target: float) -> Learning:
    from stable_baselines3 import DQN
    from stable_baselines3.common.logger import Logger

    model = DQN(
        "MlpPolicy",
        task.make(),
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
    )
    model.set_logger(Logger(None, []))
    # The tuned schedule, which the library would start again in each call of learn.
    model.exploration_schedule = lambda _: max(0.04, 1 - 0.96 * model.num_timesteps / 8000)
    while model.num_timesteps < 50_000:
        model.learn(1024, reset_num_timesteps=False)
        yield (lambda rows: model.predict(rows, deterministic=True)[0][:, None]), model._episode_num


def score(task: Task, act: Act, episodes: int) -> float:
    envs, seeds = [task.make() for _ in range(episodes)], iter(evaluation_seeds(episodes))
    played = play_together(task, envs, act, [0.0] * episodes, seeds, np.random.default_rng(0))
    return float(np.mean([sum(episode.rewards) for episode in played]))


def run(learning: Callable[[Task, int, float], Learning], name: str, seed: int) -> dict[str, float]:
    import lightgbm  # noqa: F401  (imports stay off the clock)
    import stable_baselines3  # noqa: F401
    import torch
    from threadpoolctl import threadpool_limits

    import dpic.teachers.train.fitted_q  # noqa: F401

    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch
    env, limit, target = TASKS[name]
    task = open_task(env, max_episode_steps=limit)
    seconds, start = 0.0, time.process_time()
    with threadpool_limits(1):
        for act, episodes in learning(task, seed, target):  # noqa: B007
            seconds += time.process_time() - start
            if score(task, act, 10) >= target - 0.1 * abs(target) and score(task, act, 100) >= target:
                break
            start = time.process_time()
    return {"seconds": seconds, "episodes": episodes, "return": score(task, act, 100)}


def measure() -> str:
    first = next(iter(TASKS))
    entries = [(name, "dpic", dpic_learning, 10) for name in TASKS]
    entries[1:1] = [(first, "DQN", dqn_learning, 5), (first, "Refit every step", refit_learning, 3)]
    rows = []
    for name, method, learning, seeds in entries:
        runs = [
            remembered(f"boosted_q {name} {method} {s}", partial(run, learning, name, s))
            for s in range(seeds)
        ]
        if runs := [each for each in runs if each]:
            solved = sum(each["return"] >= TASKS[name][2] for each in runs)
            episodes, seconds, mean = (
                median(each[key] for each in runs) for key in ("episodes", "seconds", "return")
            )
            rows.append(
                (name, method, f"{solved} of {len(runs)}", f"{episodes:.0f}", f"{seconds:.1f}", f"{mean:.1f}")
            )
    return table(("Task", "Method", "Solved", "Episodes", "Seconds", "Return"), rows)
