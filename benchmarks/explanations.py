"""The paper's figures 2 and 3: what the trees look at

Both figures set the Dpic^R tree of the table 3 benchmark beside behaviour cloning's, on the same states.
Importance is that of `dpic explain` for one decision: by advantage costs for Dpic^R, and by its own 0/1
errors for cloning. The heat map counts each attack's top input over 10,000 of the teacher's states.
The driving frames are from the teacher's drive on seed 0, and show the five most important beams in blue, or
fewer where a decision's path tests fewer.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.harness import ROOT, table
from benchmarks.stand_ins import expert_of, tree
from dpic.envs.autopilot.world import BEAMS, STEER_NOTCH, STEP
from dpic.envs.fighting.duel import ACTIONS, ATTACKS
from dpic.explanation.importance import decision_importance
from dpic.policy.policy import Policy
from dpic.rollout.episodes import visit
from dpic.rollout.seeds import evaluation_seeds

IMAGES = ROOT / "docs" / "images"
DECISIONS, TOP_BEAMS, STILLS, ANIMATED_STEPS = 10_000, 5, 4, 60
LEAST_SHARE = 0.05  # an input is a column of the heat map if it tops this share of some attack's decisions


def trees(name: str) -> dict[str, Policy]:
    cloned = tree(name, "bc")
    return {"Dpic^R": tree(name, "dpic-r"), "BC": replace(cloned, body=replace(cloned.body, cost=None))}


def teachers_states(name: str) -> np.ndarray:
    expert = expert_of(name)
    return visit(expert.task, expert.act, DECISIONS, evaluation_seeds(DECISIONS)).observations[:DECISIONS]


def top_input_shares(policy: Policy, states: np.ndarray) -> np.ndarray:
    """For each attack, the share of the decisions for it that each input tops."""
    counts = np.zeros((len(ACTIONS), states.shape[1]))
    np.add.at(counts, (policy.predict(states), decision_importance(policy, states).argmax(axis=1)), 1)
    return counts[:ATTACKS] / counts[:ATTACKS].sum(axis=1, keepdims=True).clip(1)


def attacks() -> str:
    from matplotlib.figure import Figure

    states, names = teachers_states("fighting"), np.array(expert_of("fighting").task.input_names)
    shares = {title: top_input_shares(policy, states) for title, policy in trees("fighting").items()}
    shown = np.max(list(shares.values()), axis=(0, 1)) >= LEAST_SHARE
    figure = Figure((9, 3.4), layout="constrained")
    for axes, (title, share) in zip(figure.subplots(1, 2, sharey=True), shares.items(), strict=True):
        image = axes.imshow(share[:, shown], cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set(title=title, yticks=range(ATTACKS), yticklabels=ACTIONS[:ATTACKS])
        axes.set_xticks(range(shown.sum()), names[shown], rotation=40, ha="right", rotation_mode="anchor")
    figure.colorbar(image, label="share of decisions")
    figure.savefig(IMAGES / "attacks.png", dpi=100)
    rows = [
        [title, *(f"`{names[row.argmax()]}` {row.max():.0%}" for row in share)]
        for title, share in shares.items()
    ]
    tops = table(["Most often the top input", *ACTIONS[:ATTACKS]], rows)
    return f"![The top input for each attack](images/attacks.png)\n\n{tops}"


def top_beams(importance: np.ndarray) -> list[int]:
    """From one decision's importance. Beam i gives both radar[i] and closing[i], the first inputs."""
    by_beam = importance[:BEAMS] + importance[BEAMS : 2 * BEAMS]
    return [beam for beam in np.argsort(-by_beam)[:TOP_BEAMS].tolist() if by_beam[beam] > 0]


def captioned(env: Any, title: str, policy: Policy, state: np.ndarray) -> np.ndarray:
    from PIL import Image, ImageDraw

    frame = Image.fromarray(env.draw(top_beams(decision_importance(policy, state[None])[0])))
    wheel = np.degrees(policy.predict(state[None])[0, 0] * STEER_NOTCH)
    turn = f"{'left' if wheel < 0 else 'right'} {abs(wheel):g}°" if wheel else "straight"
    pen = ImageDraw.Draw(frame)
    pen.rectangle((0, frame.height - 40, frame.width, frame.height), "white")
    pen.text((frame.width / 2, frame.height - 20), f"{title}: {turn}", "black", anchor="mm", font_size=24)
    return np.array(frame.resize((frame.width * 2 // 3, frame.height * 2 // 3), Image.Resampling.LANCZOS))


def beams() -> str:
    from PIL import Image

    expert, policies = expert_of("autopilot"), trees("autopilot")
    env = expert.task.env
    state, _ = env.reset(seed=0)
    pairs = []
    for _ in range(ANIMATED_STEPS):
        pairs.append([captioned(env.unwrapped, title, policy, state) for title, policy in policies.items()])
        state = env.step(expert.act(state))[0]
    stills = [np.vstack(pairs[step]) for step in np.linspace(0, len(pairs) - 1, STILLS + 1, dtype=int)[1:]]
    Image.fromarray(np.hstack(stills)).quantize(128).save(IMAGES / "beams.png", optimize=True)
    first, *rest = (Image.fromarray(np.hstack(pair)) for pair in pairs)
    first.save(
        IMAGES / "beams.webp", save_all=True, append_images=rest, duration=int(1000 * STEP), quality=50
    )

    states, rows = teachers_states("autopilot"), []
    for title, policy in policies.items():
        importance = decision_importance(policy, states)
        picked = np.concatenate([top_beams(row) for row in importance])
        ahead = np.mean(abs(picked - (BEAMS - 1) / 2) < BEAMS / 6)
        share = importance[:, : 2 * BEAMS].sum(axis=1).mean()
        rows.append([title, f"{share:.0%}", f"{len(picked) / len(states):.1f}", f"{ahead:.0%}"])
    header = [
        "Over 10,000 states",
        "importance on beams",
        "beams shown a frame",
        "of them within 30° of ahead",
    ]
    pictures = "![The top beams](images/beams.png)\n\n![The top beams, animated](images/beams.webp)"
    return f"{pictures}\n\n{table(header, rows)}"


def measure() -> str:
    return f"{attacks()}\n\n{beams()}"
