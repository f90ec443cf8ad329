"""Stable-Baselines3 models and policies that are already in memory."""

import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpic.teachers.archives import Archive
from dpic.teachers.checkpoint_networks import rebuild
from dpic.teachers.checkpoints import read_checkpoint
from dpic.teachers.functions import module_digest
from dpic.teachers.network import Network, Standardise
from dpic.teachers.spaces import Layout, layout_of
from dpic.teachers.teacher import Teacher
from dpic.teachers.vecnormalize import missing_statistics, named_statistics, normalised, statistics_of
from dpic.teachers.wiring import Setting, recurrent, wired


@dataclass(frozen=True, eq=False)
class _ThroughTorch:
    """The policy's own code, on rows in which discrete inputs are one-hot."""

    policy: Any
    observations: Layout
    actions: Layout

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        import torch

        batch = self._unflattened(rows)
        if not self.actions.heads:
            return self.policy.predict(batch, deterministic=True)[0].reshape(len(rows), self.actions.size)
        with torch.inference_mode():
            tensors = self.policy.obs_to_tensor(batch)[0]
            if hasattr(self.policy, "q_net"):
                return self.policy.q_net(tensors).numpy()
            if hasattr(self.policy, "quantile_net"):
                return self.policy.quantile_net(tensors).mean(dim=1).numpy()
            wrapper = self.policy.get_distribution(tensors)
            heads = getattr(wrapper, "distributions", None) or wrapper.distribution
            logits = torch.hstack([head.logits for head in (heads if isinstance(heads, list) else [heads])])
        if self.actions.parts[0].kind == "binary":
            return np.insert(logits.numpy(), np.arange(logits.shape[1]), 0, axis=1)
        return logits.numpy()

    def _unflattened(self, rows: np.ndarray) -> Any:
        batch, start = {}, 0
        for part in self.observations.parts:
            end = start + Layout((part,)).one_hot_size
            block, start = rows[:, start:end].astype(np.float32), end
            if part.kind == "discrete":
                columns = np.split(block, np.cumsum(part.counts)[:-1], axis=1)
                block = np.column_stack([column.argmax(axis=1) for column in columns])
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
    teacher = _through_torch(policy, name, own, actions)
    if policy is model:
        statistics = named_statistics(setting.options.vecnormalize, own)
    else:
        teacher = _in_numpy(model, teacher, own)
        statistics = _statistics(model, name, own, setting)
    return wired(normalised(teacher, statistics), own, setting)


def _through_torch(policy: Any, name: str, own: Layout, actions: Layout) -> Teacher:
    forward = Network((_ThroughTorch(_copy(policy), own, actions),))
    facts: dict[str, Any] = {"name": name, "digest": module_digest(policy)}
    if actions.heads:
        kind: Any = "logits" if hasattr(policy, "get_distribution") else "q"
        return Teacher(kind, forward, own.one_hot_size, actions.heads, **facts)
    low, high = tuple(actions.low.tolist()), tuple(actions.high.tolist())
    return Teacher("continuous", forward, own.one_hot_size, (), low, high, **facts)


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
    probes = (
        wired(rebuilt, own, Setting(allows_images=True)),
        wired(reference, own, Setting(allows_images=True)),
    )
    ours, theirs = (_comparable(teacher, own.sample(16)) for teacher in probes)
    if np.allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max()):
        return rebuilt
    return replace(reference, gamma=rebuilt.gamma, recorded_return=rebuilt.recorded_return)


def _comparable(teacher: Teacher, rows: np.ndarray) -> np.ndarray:
    """Outputs, with each head's logits counted from its first, since the library normalises them."""
    outputs = teacher.forward(rows)
    if teacher.kind != "logits":
        return outputs
    return outputs - outputs[:, np.repeat(np.cumsum([0, *teacher.heads[:-1]]), teacher.heads)]


def _statistics(model: Any, name: str, own: Layout, setting: Setting) -> Standardise | None:
    if setting.options.vecnormalize is not None:
        return named_statistics(setting.options.vecnormalize, own)
    if model.get_vec_normalize_env() is not None:
        return statistics_of(vars(model.get_vec_normalize_env()), own)
    if hasattr(model, "rollout_buffer") and model._last_original_obs is not None:
        raise missing_statistics(name)
    return None
