"""Stable-Baselines3 models and policies that are already in memory."""

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpic.base.signature import head_columns
from dpic.files.archives import Archive
from dpic.teachers.functions import module_digest
from dpic.teachers.network import Network, Standardise
from dpic.teachers.outputs import Indices
from dpic.teachers.sb3.checkpoints import check_observations, observation_rows, read_checkpoint, trained_heads
from dpic.teachers.sb3.networks import rebuild
from dpic.teachers.sb3.vecnormalize import (
    missing_statistics,
    named_statistics,
    normalised,
    shows_wrapping,
    statistics_of,
)
from dpic.teachers.spaces import Layout, layout_of
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import Setting, recurrent, wired

_PROBES = 32


@dataclass(frozen=True, eq=False)
class _ThroughTorch:
    """The policy's own code, on rows in which discrete inputs are one-hot."""

    policy: Any
    observations: Layout
    actions: Layout
    gives_scores: bool

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        import torch

        batch = self._unflattened(rows)
        if not self.gives_scores:
            return np.asarray(
                self.policy.predict(batch, deterministic=True)[0].reshape(len(rows), self.actions.size)
            )
        with torch.inference_mode():
            tensors = self.policy.obs_to_tensor(batch)[0]
            if hasattr(self.policy, "q_net"):
                return np.asarray(self.policy.q_net(tensors).numpy())
            if hasattr(self.policy, "quantile_net"):
                return np.asarray(self.policy.quantile_net(tensors).mean(dim=1).numpy())
            wrapper = self.policy.get_distribution(tensors)
            heads = getattr(wrapper, "distributions", None) or wrapper.distribution
            logits = torch.hstack([head.logits for head in (heads if isinstance(heads, list) else [heads])])
        if self.actions.parts[0].kind == "binary" and logits.shape[1] == self.actions.size:
            return np.asarray(np.insert(logits.numpy(), np.arange(logits.shape[1]), 0, axis=1))
        return np.asarray(logits.numpy())

    def _unflattened(self, rows: np.ndarray) -> Any:
        batch, parts = {}, self.observations.parts
        for part, columns in zip(parts, head_columns(part.one_hot_size for part in parts), strict=True):
            block = rows[:, columns].astype(np.float32)
            if part.kind == "discrete":
                block = np.column_stack([block[:, own].argmax(axis=1) for own in head_columns(part.counts)])
            batch[part.key] = block.reshape(len(rows), *part.shape)
        return batch.get("", batch)


def is_live_model(source: object) -> bool:
    return any(
        cls.__module__.startswith("stable_baselines3.") and cls.__name__ in ("BaseAlgorithm", "BasePolicy")
        for cls in type(source).__mro__
    )


def from_live_model(model: Any, setting: Setting) -> Teacher:
    policy, name = getattr(model, "policy", model), type(model).__name__
    if hasattr(policy, "lstm_actor"):
        raise recurrent(name)
    own, actions = layout_of(policy.observation_space), layout_of(policy.action_space)
    check_observations(own, name)
    teacher = _through_torch(policy, name, own, actions)
    if policy is model:
        statistics = named_statistics(setting.options.vecnormalize, own)
    else:
        teacher = _in_numpy(model, teacher, own)
        statistics = _statistics(model, name, own, setting)
    return wired(normalised(teacher, statistics), own, setting)


def _through_torch(policy: Any, name: str, own: Layout, actions: Layout) -> Teacher:
    """By its scores if those give the actions of its `predict`, and otherwise by those actions."""
    predict = _ThroughTorch(_copy(policy), own, actions, gives_scores=False)
    teacher = Teacher(
        "actions", Network((predict,)), own.one_hot_size, name=name, digest=module_digest(policy)
    )
    if not actions.heads:
        return replace(
            teacher, kind="continuous", low=tuple(actions.low.tolist()), high=tuple(actions.high.tolist())
        )
    indices = Indices(name, np.zeros(actions.size), np.array(actions.heads))
    teacher = replace(
        teacher, forward=Network((predict, indices)), heads=actions.heads, own_heads=trained_heads(actions)
    )
    scoring = replace(
        teacher,
        kind="logits" if hasattr(policy, "get_distribution") else "q",
        forward=Network((replace(predict, gives_scores=True),)),
    )
    with suppress(AttributeError, IndexError, RuntimeError, TypeError, ValueError):  # it keeps them elsewhere
        ours, theirs = (_probed(each, own).act(own.sample(_PROBES)) for each in (scoring, teacher))
        if np.array_equal(ours, theirs):
            return scoring
    return teacher


def _probed(teacher: Teacher, own: Layout) -> Teacher:
    return wired(teacher, own, Setting(allows_images=True))


def _copy(policy: Any) -> Any:
    """After training, a policy's distributions hold tensors of the last graph, which torch will not copy."""
    import cloudpickle

    return cloudpickle.loads(cloudpickle.dumps(policy)).cpu().eval()


def _in_numpy(model: Any, reference: Teacher, own: Layout) -> Teacher:
    """The far faster rebuilt network, if the model is a standard one and the two agree."""
    saved = io.BytesIO()
    model.save(saved)
    try:
        rebuilt = rebuild(read_checkpoint(Archive(saved.getvalue(), reference.name), reference.name))
    except (LookupError, ValueError):
        return replace(reference, gamma=getattr(model, "gamma", None))
    ours, theirs = (_comparable(_probed(each, own), own.sample(_PROBES)) for each in (rebuilt, reference))
    if rebuilt.kind == reference.kind and np.allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max()):
        return rebuilt
    return replace(reference, gamma=rebuilt.gamma, recorded_return=rebuilt.recorded_return)


def _comparable(teacher: Teacher, rows: np.ndarray) -> np.ndarray:
    """Outputs, with each head's logits counted from its first, since the library normalises them."""
    outputs = teacher.forward(rows)
    if teacher.kind != "logits":
        return outputs
    return np.asarray(outputs - outputs[:, np.repeat(np.cumsum([0, *teacher.heads[:-1]]), teacher.heads)])


def _statistics(model: Any, name: str, own: Layout, setting: Setting) -> Standardise | None:
    if setting.options.vecnormalize is not None:
        return named_statistics(setting.options.vecnormalize, own)
    if model.get_vec_normalize_env() is not None:
        return statistics_of(vars(model.get_vec_normalize_env()), own)
    seen, original = (observation_rows(batch, own) for batch in (model._last_obs, model._last_original_obs))
    if shows_wrapping(not hasattr(model, "replay_buffer"), seen, original, own):
        raise missing_statistics(name)
    return None
