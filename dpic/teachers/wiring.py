"""Join a network's inputs and outputs to an environment's, or say why they do not fit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from dpic.policy.errors import DpicError
from dpic.teachers.network import Encode, Network, Stage
from dpic.teachers.options import TeacherOptions
from dpic.teachers.spaces import Layout, Part
from dpic.teachers.teacher import Teacher


class InputMisfit(DpicError):
    """A teacher takes another number of inputs than the observations have."""


@dataclass(frozen=True)
class Setting:
    """What is known of the place where a teacher will work."""

    options: TeacherOptions = field(default_factory=TeacherOptions)
    observations: Layout | None = None
    actions: Layout | None = None
    allows_images: bool = False


@dataclass(frozen=True)
class _PreparedCritic:
    stage: Stage
    critic: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def __call__(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.critic(self.stage(rows), actions)


def preceded(teacher: Teacher, stage: Stage, n_inputs: int) -> Teacher:
    """The teacher, with its observations first passed through a stage."""
    critic = teacher.critic and _PreparedCritic(stage, teacher.critic)
    return replace(teacher, forward=Network((stage, teacher.forward)), critic=critic, n_inputs=n_inputs)


def wired(teacher: Teacher, own: Layout, setting: Setting) -> Teacher:
    """A teacher of the environment's rows, from one that takes `own` with its discrete parts one-hot."""
    given = setting.observations or own
    refuse_images(teacher.name, own.has_image or given.has_image, setting)
    _check_actions(teacher, setting.actions)
    encode = _encoding(teacher, own, given)
    is_identity = np.isnan(encode.category).all() and (encode.column == np.arange(len(encode.column))).all()
    return teacher if is_identity else preceded(teacher, encode, given.size)


def refuse_images(name: str, sees_images: bool, setting: Setting) -> None:
    if sees_images and not setting.allows_images:
        raise DpicError(
            f"{name} looks at images, and a tree cannot learn from pixels; have the environment "
            "observe features, and give the images from its teacher_observation() method"
        )


def recurrent(name: str) -> DpicError:
    return DpicError(
        f"{name} is recurrent, and a tree has no memory; train a feed-forward teacher on "
        "observations that include the history that matters"
    )


def _encoding(teacher: Teacher, own: Layout, given: Layout) -> Encode:
    if teacher.n_inputs not in (given.size, given.one_hot_size):
        stacked = teacher.n_inputs > given.size > 1 and teacher.n_inputs % given.size == 0
        hint = "; if it was trained on stacked frames, stack them here too" if stacked else ""
        takes = own.size if own.size != given.size else teacher.n_inputs
        raise InputMisfit(
            f"{teacher.name} takes {takes} inputs, but the observations have {given.size}{hint}"
        )
    columns, categories = [], []
    for part, block in _in_own_order(teacher.name, own, given):
        if part.kind == "discrete" and teacher.n_inputs != given.size:
            columns.append(np.repeat(block.ravel(), part.counts))
            categories += [np.arange(low, high + 1) for low, high in zip(part.low, part.high, strict=True)]
        else:
            columns.append(block.ravel())
            categories.append(np.full(block.size, np.nan))
    return Encode(np.concatenate(columns), np.concatenate(categories))


def _in_own_order(name: str, own: Layout, given: Layout) -> list[tuple[Part, np.ndarray]]:
    """The given parts and their columns, with keys and image channels where the teacher expects them."""
    blocks = list(zip(given.parts, given.columns(), strict=True))
    by_key = {part.key: (part, block) for part, block in blocks}
    if sorted(by_key) == sorted(part.key for part in own.parts):
        blocks = [by_key[part.key] for part in own.parts]
    if len(blocks) != len(own.parts):
        return blocks
    for index, (wanted, (part, block)) in enumerate(zip(own.parts, blocks, strict=True)):
        if block.ndim == 3 and wanted.shape == (block.shape[2], *block.shape[:2]) != block.shape:
            blocks[index] = part, block.transpose(2, 0, 1)
        elif _shapes_clash(wanted, part) or (len(blocks) > 1 and len(wanted.low) != block.size):
            raise DpicError(
                f"{name} takes an array of shape {wanted.shape} where there is one of {part.shape}"
            )
    return blocks


def _shapes_clash(first: Part, second: Part) -> bool:
    """Whether they are different grids. A vector may stand for any array."""
    grids = [[size for size in part.shape if size > 1] for part in (first, second)]
    return min(map(len, grids)) > 1 and grids[0] != grids[1]


def _check_actions(teacher: Teacher, actions: Layout | None) -> None:
    if actions is None:
        return
    own = actions_in_words(teacher.heads, len(teacher.low))
    wanted = actions_in_words(actions.heads, actions.size)
    if own != wanted:
        raise DpicError(f"{teacher.name} has {own}, but the environment has {wanted}")
    bounds = np.array([teacher.low, teacher.high])
    if not actions.heads and not (np.isinf(bounds) | np.isclose(bounds, [actions.low, actions.high])).all():
        raise DpicError(
            f"{teacher.name} acts from {_listed(bounds[0])} to {_listed(bounds[1])}, but the environment "
            f"takes {_listed(actions.low)} to {_listed(actions.high)}; wrap it as in training"
        )


def actions_in_words(heads: tuple[int, ...], size: int) -> str:
    return (
        f"{' × '.join(map(str, heads))} discrete actions" if heads else f"continuous actions of size {size}"
    )


def _listed(numbers: np.ndarray) -> str:
    return f"[{', '.join(f'{number:g}' for number in numbers)}]"
