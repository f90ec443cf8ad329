"""ONNX policies, as Stable-Baselines3, Godot RL Agents, Unity ML-Agents and torch.onnx export them."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dpic.base.errors import DpicError, import_extra
from dpic.base.storage import MAX_UNPACKED_BYTES
from dpic.teachers.functions import check_repeatable
from dpic.teachers.gaussians import UnknownGroups
from dpic.teachers.network import digest
from dpic.teachers.onnx.graphs import Graph, nested_nodes
from dpic.teachers.onnx.sessions import Feed, Session
from dpic.teachers.outputs import CLIPPED_LAYER, CONTINUOUS, interpreted, refuse_open_squashing
from dpic.teachers.spaces import Layout, Part
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import Setting, recurrent

_RECURRENT_OPERATORS = {"GRU", "LSTM", "RNN"}
_LOOPS = {"Loop", "Scan", "SequenceMap"}
_MEMORY_INPUT = re.compile(
    r"recurrent_in|state_in(s|_.*)?|seq_lens|prev_action|.*hidden.*|memory|[hc]_?(0|in|x)"
)
_MASK_INPUT = re.compile(r"(action_)?masks?")
_UNITY_DISCRETE = ("deterministic_discrete_actions", "discrete_actions")
_UNITY_CONTINUOUS = ("deterministic_continuous_actions", "continuous_actions")
# Names of outputs, the most telling first, and what each says of the numbers.
_OUTPUT_NAMES = {
    r"q|q_?val(ue)?s?": "q",
    r"(action_|policy_)?logits": "logits",
    **dict.fromkeys(_UNITY_DISCRETE, None),
    **dict.fromkeys(_UNITY_CONTINUOUS, "scaled"),
    r"actions?|output": None,
    r"(?!.*(value|log_?prob|std|state_out)|q\d?$).*": None,
}


@dataclass(frozen=True)
class _Model:
    name: str
    proto: Any
    graph: Graph
    observations: tuple[Feed, ...]
    masks: tuple[Feed, ...]

    def session(self, outputs: list[str], probes: np.ndarray) -> Session:
        """A session of just these outputs. Exports often fix the batch at one row, yet work on many."""
        onnx = import_extra("onnx", "onnx")
        nodes, _ = self.graph.needed(outputs)
        feeds = (*self.observations, *self.masks)
        graph = onnx.helper.make_graph(
            nodes,
            "teacher",
            [_declaration(onnx, feed) for feed in feeds],
            [onnx.ValueInfoProto(name=output) for output in outputs],
            self.proto.graph.initializer,
        )
        kept = {key: getattr(self.proto, key) for key in ("opset_import", "functions")}
        version = max(self.proto.ir_version, 4)  # before that, weights had to be among the inputs
        model = onnx.ModelProto(graph=graph, ir_version=version, **kept).SerializeToString()
        session = Session(self.name, model, self.observations, self.masks, batched=True)
        with suppress(DpicError, ValueError):
            check_repeatable(session, probes, self.name)
            return session
        session = replace(session, batched=False)
        check_repeatable(session, probes, self.name)
        return session


def from_onnx(data: bytes, path: Path, setting: Setting) -> tuple[Teacher, Layout]:
    """The teacher, and the layout of its inputs."""
    name = str(path)
    proto = _parse(data, path)
    graph = Graph(proto.graph)
    output, hint = _policy_output(proto.graph, name, setting)
    model = _Model(name, proto, graph, *_feeds(proto, graph, output, name, setting.observations))
    has_convolutions = any(node.op_type == "Conv" for node in graph.nodes)
    parts = (
        Part.unbounded(f.shape, f.name, has_convolutions and len(f.shape) == 3) for f in model.observations
    )
    own = Layout(tuple(parts))
    probes = _probes(model.observations, own)
    teacher = _from_choices(model, output, probes, setting) or _from_output(
        model, output, hint, probes, setting
    )
    return replace(teacher, digest=digest([np.frombuffer(proto.SerializeToString(), np.uint8)])), own


def _parse(data: bytes, path: Path) -> Any:
    onnx = import_extra("onnx", "onnx")
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise DpicError(f"{path} is an ONNX model that is cut short or damaged") from error
    if proto.ir_version > onnx.IR_VERSION:
        raise DpicError(f"{path} has ONNX format version {proto.ir_version}; upgrade onnx and onnxruntime")
    nodes = list(nested_nodes([*proto.graph.node, *(node for each in proto.functions for node in each.node)]))
    operators = {node.op_type for node in nodes}
    if operators & _RECURRENT_OPERATORS:
        raise recurrent(str(path))
    if operators & _LOOPS:
        raise DpicError(f"{path} has a loop, which might never end; a teacher must be feed-forward")
    if sum(math.prod(map(abs, tensor.dims)) for tensor in proto.graph.initializer) > MAX_UNPACKED_BYTES // 4:
        raise DpicError(f"{path} holds more than {MAX_UNPACKED_BYTES >> 20} MiB of weights")
    try:
        onnx.load_external_data_for_model(proto, str(path.parent))  # it reads nothing outside that folder
    except (OSError, onnx.checker.ValidationError) as error:
        raise DpicError(f"{path} keeps its weights in a second file, which is not beside it") from error
    return proto


def _policy_output(graph: Any, name: str, setting: Setting) -> tuple[str, str | None]:
    """The output to learn from, and what its name says it is. Beside continuous actions, `q` is not it."""
    is_continuous = setting.options.outputs in CONTINUOUS or setting.continuous_actions
    names = [output.name for output in graph.output]
    if set(names) & set(_UNITY_DISCRETE) and set(names) & set(_UNITY_CONTINUOUS):
        raise DpicError(f"{name} has both discrete and continuous actions; a tree takes one kind")
    for pattern, hint in _OUTPUT_NAMES.items():
        for output in names:
            if re.fullmatch(pattern, output.lower()) and not (is_continuous and hint == "q"):
                return output, hint
    if not names:
        raise ValueError("it has no outputs")
    return names[0], None


def _feeds(
    proto: Any, graph: Graph, output: str, name: str, given: Layout | None
) -> tuple[tuple[Feed, ...], tuple[Feed, ...]]:
    """The inputs for observations, and those for masks. Godot RL Agents adds a state that nothing reads."""
    _, read = graph.needed([output])
    weights = {tensor.name for tensor in proto.graph.initializer}
    keys = {part.key for part in given.parts} if given else set()
    observations, masks = [], []
    for declared in proto.graph.input:
        key = declared.name
        if key in weights:
            continue
        if key in keys or not (_MEMORY_INPUT.fullmatch(key) or _MASK_INPUT.fullmatch(key)):
            observations.append(_feed(declared, name))
        elif key in read and _MASK_INPUT.fullmatch(key):
            masks.append(_feed(declared, name))
        elif key in read:
            raise recurrent(name)
    if not observations:
        raise ValueError("it has no inputs")
    return tuple(observations), tuple(masks)


def _feed(declared: Any, name: str) -> Feed:
    onnx = import_extra("onnx", "onnx")
    sizes = [dimension.dim_value for dimension in declared.type.tensor_type.shape.dim]  # 0 where not fixed
    has_batch_axis = len(sizes) > 1 or (len(sizes) == 1 and sizes[0] <= 1)
    shape = tuple(sizes[has_batch_axis:])
    if min(shape, default=1) < 1:
        raise DpicError(
            f"{name} does not fix the size of its input {declared.name[:60]!r}; export it with one"
        )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    return Feed(declared.name, Part.unbounded(shape).shape, dtype, has_batch_axis)


def _declaration(onnx: Any, feed: Feed) -> Any:
    shape = ("batch", *feed.shape) if feed.has_batch_axis else feed.shape
    return onnx.helper.make_tensor_value_info(
        feed.name, onnx.helper.np_dtype_to_tensor_dtype(feed.dtype), shape
    )


def _probes(feeds: tuple[Feed, ...], own: Layout) -> np.ndarray:
    """An integer input may index a table, so it is tried with 0 and 1 alone."""
    is_integer = np.repeat([feed.dtype.kind != "f" for feed in feeds], [len(part.low) for part in own.parts])
    rows = own.sample(16)
    return np.where(is_integer, rows > 0, rows)


def _from_choices(model: _Model, output: str, probes: np.ndarray, setting: Setting) -> Teacher | None:
    """If a graph gives chosen actions, a teacher of the scores that it chose them by; else None."""
    choices, actions = model.graph.choices(output), setting.actions
    if not choices or setting.options.outputs == "actions":
        return None
    if actions and actions.heads and actions.low.any() and not setting.options.outputs:
        raise DpicError(
            f"{model.name} counts its actions from 0, and the environment does not; pass --teacher-outputs "
            "actions if they were played as they are, or logits if a wrapper shifted them"
        )
    values, are_logits = zip(*map(model.graph.scores, choices), strict=True)
    session = model.session(list(values), probes)
    heads = tuple(block.shape[1] for block in session.blocks(probes))
    teacher = Teacher("logits" if any(are_logits) else "q", session, probes.shape[1], heads, name=model.name)
    if all(choice.op_type == "ArgMax" for choice in choices):
        chosen = model.session([output], probes)(probes)
        if not np.array_equal(chosen, teacher.act(probes)):  # the choice ran along another axis
            return None
    return teacher


def _from_output(
    model: _Model, output: str, hint: str | None, probes: np.ndarray, setting: Setting
) -> Teacher:
    graph, session = model.graph, model.session([output], probes)
    is_clipped = any(map(CLIPPED_LAYER.search, graph.needed([output])[1]))
    if graph.last_operator(output) == "Tanh":  # SAC and TD3 actors leave the scaling to their caller
        hint = "scaled" if setting.actions else hint
    elif output == _UNITY_CONTINUOUS[0] and graph.last_operator(_UNITY_CONTINUOUS[1]) == "Tanh":
        hint = "tanh"  # ML-Agents' SAC squashes only its sampled output
    elif hint not in CONTINUOUS and not is_clipped and not graph.is_limited(output):
        if [each.name for each in model.proto.graph.output] == ["output", "state_outs"]:
            hint, setting = _as_godot_reads(model.name, session(probes).shape[1], setting)
        else:
            refuse_open_squashing(model.name, setting)
    return interpreted(model.name, session, probes, setting, hint)


def _as_godot_reads(name: str, width: int, setting: Setting) -> tuple[str | None, Setting]:
    """Godot RL Agents clips continuous outputs. Where there are two for each action, they are RLlib's."""
    options, actions = setting.options, setting.actions
    if actions is None and options.outputs in CONTINUOUS and not options.heads and width % 2 == 0:
        raise UnknownGroups(name, width)
    if actions is None or actions.heads or width != 2 * actions.size:
        return None, setting
    return "scaled", replace(setting, options=replace(options, heads=options.heads or (actions.size,)))
