"""An episode as an animated GIF: the environment's own pictures, or else the course of its variables."""

import io
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np

from dpic.base.errors import excerpt, import_extra
from dpic.policy.policy import Policy
from dpic.rollout.task import Task
from dpic_verify.risk.steps import Decisions, action_words
from dpic_verify.risk.traces import Trace, stepped

_MOST_FRAMES = 400
_MOST_CURVES = 10
_STEPS_A_SECOND = 20.0
_WIDTH, _ROW, _CAPTION, _MARGIN = 640, 64, 36, 8
_LAST_FRAME_MS, _LEAST_FRAME_MS = 1500, 20  # browsers slow a shorter frame down
_INK, _FAINT, _CURVE, _ALARM = "#1c2430", "#d5dae1", "#1f6fb2", "#b3261e"


class Film:
    """Pictures of an episode's states, by step. A long one keeps every second, fourth... and its last."""

    def __init__(self) -> None:
        self._image, self._draw = (import_extra(f"PIL.{name}", "report") for name in ("Image", "ImageDraw"))
        self._frames: dict[int, Any] = {}
        self._rate, self._stride, self._count = _STEPS_A_SECOND, 1, 0

    def shoot(self, task: Task, policy: Policy, seed: int) -> Trace:
        """Play an episode in an environment that renders pictures."""
        self._rate = task.env.metadata.get("render_fps") or _STEPS_A_SECOND
        trace = stepped(task, policy, seed, lambda: self._take(task.env.render))
        self._finish()
        return trace

    def _take(self, render: Callable[[], Any]) -> None:
        """Called at each state in turn."""
        if len(self._frames) > _MOST_FRAMES:
            self._stride *= 2
            self._frames = {step: frame for step, frame in self._frames.items() if step % self._stride == 0}
        if self._count % self._stride == 0:
            self._keep(self._count, render())
        self._count, self._render = self._count + 1, render

    def _finish(self) -> None:
        """Called while the last state can still be rendered."""
        self._keep(self._count - 1, self._render())

    def _keep(self, step: int, pixels: Any) -> None:
        self._frames[step] = frame = self._image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
        frame.thumbnail((_WIDTH, 4 * _WIDTH))

    def _place(self, trace: Trace) -> bool:
        """Have Gymnasium draw the states, if the system is one of its tasks and it can."""
        if not (trace.system and trace.system.environment and find_spec("pygame")):
            return False
        env: Any = gymnasium.make(trace.system.environment, render_mode="rgb_array").unwrapped
        with env:
            env.reset(seed=0)
            for state in trace.states:
                env.state = state
                self._take(env.render)
            self._finish()
        self._rate = env.metadata["render_fps"]
        return True

    def _chart(self, policy: Policy, trace: Trace) -> None:
        """A curve for each state variable, or for each of the inputs that the policy tests most."""
        if trace.system:
            names, values = list(trace.system.states), trace.states
        else:
            tested = [term for tree in policy.trees for term, *_ in tree.splits if term >= 0]
            order = np.argsort(-np.bincount(tested, minlength=len(policy.inputs)), kind="stable")
            names, values = [policy.inputs.names[k] for k in order], trace.inputs[:, order].astype(np.float64)
        names, values = names[:_MOST_CURVES], values[:, :_MOST_CURVES]
        finite = np.nan_to_num(values, posinf=0, neginf=0) / 2  # halves, whose differences cannot overflow
        heights = (finite - finite.min(axis=0)) / np.where((span := np.ptp(finite, axis=0)) > 0, span, 1)
        ys = _ROW * (np.arange(len(names)) + 1) - 4 - heights * (_ROW - 22)
        xs = np.linspace(_MARGIN, _WIDTH - _MARGIN, max(len(values), 2))[: len(values)]
        blank = self._image.new("RGB", (_WIDTH, _ROW * len(names)), "white")
        for curve in ys.T:
            self._draw.Draw(blank).line(np.column_stack([xs, curve]).ravel().tolist(), _FAINT, 2)

        def render(step: int) -> Any:
            pen = self._draw.Draw(frame := blank.copy())
            for row, (name, curve) in enumerate(zip(names, ys.T, strict=True)):
                pen.line(np.column_stack([xs, curve])[: step + 1].ravel().tolist(), _CURVE, 2)
                pen.ellipse((xs[step] - 3, curve[step] - 3, xs[step] + 3, curve[step] + 3), _CURVE)
                pen.text((_MARGIN, _ROW * row + 3), excerpt(f"{name} = {values[step, row]:.5g}"), _INK)
            return frame

        for step in range(len(values)):
            self._take(lambda step=step: render(step))  # type: ignore[misc]
        self._finish()

    def gif(self, policy: Policy, trace: Trace, decided: Decisions) -> bytes:
        """Under each picture stands what the policy did in that state."""
        if not self._frames and not self._place(trace):
            self._chart(policy, trace)
        frames = []
        for step, picture in self._frames.items():
            frame = self._image.new(
                "RGB", (max(picture.width, _WIDTH // 2), picture.height + _CAPTION), "white"
            )
            frame.paste(picture)
            failed = trace.failed_at is not None and step >= min(trace.failed_at + 1, self._count - 1)
            caption = _caption(policy, decided, step, failed)
            self._draw.Draw(frame).text((_MARGIN, picture.height + 3), caption, _ALARM if failed else _INK)
            frames.append(frame.quantize(method=self._image.Quantize.FASTOCTREE))
        lasting = [max(round(1000 * self._stride / self._rate), _LEAST_FRAME_MS)] * (len(frames) - 1)
        options = {"append_images": frames[1:], "duration": [*lasting, _LAST_FRAME_MS], "optimize": False}
        frames[0].save(file := io.BytesIO(), "GIF", save_all=True, loop=0, **(options if lasting else {}))
        return file.getvalue()


def _caption(policy: Policy, decided: Decisions, step: int, failed: bool) -> str:
    lead = f"step {step}{', failed' * failed}"
    if step >= len(decided.own):
        return f"{lead}: the end"
    own, final = (
        ", ".join(map(" = ".join, zip(policy.action_names, action_words(policy, rows[step]), strict=True)))
        for rows in (decided.own, decided.final)
    )
    leaf = "" if decided.leaves is None else f", leaf {decided.leaves[step]}"
    lines = [f"{lead}{leaf}: {own}", *[f"the shield makes it {final}"] * (own != final)]
    return "\n".join(map(excerpt, lines))
