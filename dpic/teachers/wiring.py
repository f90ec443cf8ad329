"""Join a network's inputs and outputs to an environment's, or say why they do not fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.matching import are_numbered
from dpic.base.signature import Head, Output, Whole
from dpic.policy.policy import Policy
from dpic.teachers import names
from dpic.teachers.network import Encode, Network, Stage
from dpic.teachers.options import TeacherOptions
from dpic.teachers.spaces import Layout, Part
from dpic.teachers.teacher import Teacher

# The parts that a teacher takes, in its order, each with its columns in the environment's row.
_Blocks = list[tuple[Part, np.ndarray]]


class InputMisfit(DpicError):
    """A teacher takes another number of inputs than the observations have."""


@dataclass(frozen=True)
class Setting:
    """The user's options, and the observations and actions that a teacher must fit, where they are known."""

    options: TeacherOptions = field(default_factory=TeacherOptions)
    observations: Layout | None = None
    actions: Layout | None = None
    allows_images: bool = False
    columns: names.Columns | None = None  # of the tree's inputs
    named_actions: Sequence[Head | Output] = ()  # the environment's

    @property
    def continuous_actions(self) -> Layout | None:
        """The environment's actions, if there is one and they are continuous."""
        return self.actions if self.actions and not self.actions.heads else None


@dataclass(frozen=True)
class _PreparedCritic:
    stage: Stage
    critic: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def __call__(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.critic(self.stage(rows), actions)


@dataclass(frozen=True, eq=False)
class _CheckedEncode:
    """For columns of plain numbers, as in a log, which may hold what a discrete input cannot take."""

    name: str
    encode: Encode

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        is_discrete = ~np.isnan(self.encode.category)
        for column in np.unique(self.encode.column[is_discrete]):
            known = self.encode.category[self.encode.column == column]
            if len(wrong := np.setdiff1d(rows[:, column], known)):
                raise DpicError(
                    f"{self.name} takes a whole number from {known[0]:g} to {known[-1]:g} "
                    f"as input {column + 1}, not {wrong[0]:g}"
                )
        return self.encode(rows)


def preceded(teacher: Teacher, stage: Stage, n_inputs: int) -> Teacher:
    """The teacher, with its observations first passed through a stage."""
    critic = teacher.critic and _PreparedCritic(stage, teacher.critic)
    return replace(teacher, forward=Network((stage, teacher.forward)), critic=critic, n_inputs=n_inputs)


def wired(teacher: Teacher, own: Layout, setting: Setting, policy: Policy | None = None) -> Teacher:
    """A teacher of the environment's rows, from one that takes `own` with its discrete parts one-hot.

    `policy` is the one that the teacher was made from, if any.
    """
    given = setting.observations or own
    refuse_images(teacher.name, own.has_image or given.has_image, setting)
    _check_actions(teacher, setting.actions)
    if names.has_names(own):
        teacher = replace(teacher, input_names=names.column_names(own))
    blocks = list(zip(given.parts, given.columns(), strict=True))
    if setting.observations is not None:
        columns = _columns(teacher, given, setting)
        if (parts := names.matched_parts(own, given)) is not None:
            blocks = [blocks[place] for place in parts]
        elif (places := _places(teacher, own, columns, policy)) is not None:
            blocks = [
                (part, np.array(places)[block]) for part, block in zip(own.parts, own.columns(), strict=True)
            ]
        if teacher.input_names and (teacher.n_inputs != given.size or not are_numbered(columns.names)):
            teacher = replace(teacher, input_names=columns.names)
    encode = _encoding(teacher, own, _shaped(teacher.name, own, blocks))
    if setting.columns and setting.columns.is_log:
        teacher = replace(teacher, whole=_ranges(teacher, own, policy, blocks, given.size))
    if np.isnan(encode.category).all():
        if np.array_equal(encode.column, np.arange(given.size)):
            return teacher
    elif given.one_hot_size == given.size:
        return preceded(teacher, _CheckedEncode(teacher.name, encode), given.size)
    return preceded(teacher, encode, given.size)


def _ranges(
    teacher: Teacher, own: Layout, policy: Policy | None, blocks: _Blocks, size: int
) -> tuple[Whole | None, ...]:
    """What the teacher knows of its whole-number inputs, for each of a log's columns."""
    known = policy.inputs.whole if policy else teacher.whole or own.whole
    columns = np.concatenate([block.ravel() for _, block in blocks]).tolist()
    by_column = dict(zip(columns, known, strict=True)) if len(known) == len(columns) else {}
    return tuple(map(by_column.get, range(size)))


def _columns(teacher: Teacher, given: Layout, setting: Setting) -> names.Columns:
    if setting.columns and not setting.allows_images:
        return setting.columns
    offered = setting.columns and (*setting.columns.names, *setting.columns.own_names)
    if offered and teacher.input_names and names.are_offered(teacher.input_names, offered):
        raise DpicError(f"{teacher.name} takes the tree's inputs by name, and not teacher_observation()")
    return names.Columns(names.column_names(given))


def _places(teacher: Teacher, own: Layout, columns: names.Columns, policy: Policy | None) -> list[int] | None:
    """The column of each of the teacher's inputs; None if it takes the observation's arrays as they are."""
    if policy is not None:
        return names.policy_places(policy, columns)
    if not (teacher.input_names or columns.is_log):
        return None
    wanted = teacher.input_names or names.column_names(own)
    return names.network_places(teacher.name, wanted, bool(teacher.input_names), columns)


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


def _encoding(teacher: Teacher, own: Layout, blocks: _Blocks) -> Encode:
    given = Layout(tuple(part for part, _ in blocks))
    if teacher.n_inputs not in (given.size, given.one_hot_size):
        stacked = teacher.n_inputs > given.size > 1 and teacher.n_inputs % given.size == 0
        hint = "; if it was trained on stacked frames, stack them here too" if stacked else ""
        takes = own.size if own.size != given.size else teacher.n_inputs
        raise InputMisfit(
            f"{teacher.name} takes {takes} inputs, but the observations have {given.size}{hint}"
        )
    columns, categories = [], []
    for part, block in blocks:
        if part.kind == "discrete" and teacher.n_inputs != given.size:
            columns.append(np.repeat(block.ravel(), part.counts))
            categories += [np.arange(low, high + 1) for low, high in zip(part.low, part.high, strict=True)]
        else:
            columns.append(block.ravel())
            categories.append(np.full(block.size, np.nan))
    return Encode(np.concatenate(columns), np.concatenate(categories))


def _shaped(name: str, own: Layout, blocks: _Blocks) -> _Blocks:
    """The blocks, checked against the teacher's parts, with image channels where it expects them."""
    if len(blocks) != len(own.parts):
        return blocks
    for index, (wanted, (part, block)) in enumerate(zip(own.parts, blocks, strict=True)):
        if block.ndim == 3 and wanted.shape == (block.shape[2], *block.shape[:2]) != block.shape:
            blocks[index] = part, block.transpose(2, 0, 1)
        elif wanted.kind == part.kind == "discrete" and wanted.counts != part.counts:
            raise DpicError(
                f"{name} takes discrete inputs of {list(wanted.counts)} values "
                f"where there are {list(part.counts)}"
            )
        elif wanted.kind == "discrete" and part.kind == "box" and len(wanted.low) == block.size:
            blocks[index] = wanted, block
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
    for head, first in zip(teacher.own_heads, actions.low, strict=False):
        if head.values != tuple(range(len(head))):
            action_indices(teacher.name, head, first, len(head))
    bounds = np.array([teacher.low, teacher.high])
    if not actions.heads and not (np.isinf(bounds) | np.isclose(bounds, [actions.low, actions.high])).all():
        raise DpicError(
            f"{teacher.name} acts from {_listed(bounds[0])} to {_listed(bounds[1])}, but the environment "
            f"takes {_listed(actions.low)} to {_listed(actions.high)}; wrap it as in training"
        )


def action_indices(name: str, head: Head, first: float, count: int) -> np.ndarray:
    """Where each of a head's values stands among the environment's actions."""
    known = range(int(first), int(first) + count)
    for value in head.values:
        if value not in known:
            raise DpicError(f"{name} has the action {value!r}, which the environment does not")
    return np.array([known.index(int(value)) for value in head.values])


def actions_in_words(heads: tuple[int, ...], size: int) -> str:
    return (
        f"{' × '.join(map(str, heads))} discrete actions" if heads else f"continuous actions of size {size}"
    )


def _listed(numbers: np.ndarray) -> str:
    return f"[{', '.join(f'{number:g}' for number in numbers)}]"
