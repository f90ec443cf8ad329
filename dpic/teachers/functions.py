"""Python functions and torch modules as teachers."""

import copy
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpic.base.errors import DpicError
from dpic.teachers.network import Stage, digest
from dpic.teachers.outputs import CLIPPED_LAYER, interpreted, refuse_open_squashing
from dpic.teachers.spaces import Layout
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import Setting, recurrent, refuse_images


@dataclass(frozen=True)
class _Call:
    """A function of a batch of observations, or of one, as a function from rows to rows."""

    name: str
    function: Callable[[np.ndarray], Any]
    shape: tuple[int, ...]
    batched: bool

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return self(np.zeros((1, rows.shape[1])))[:0]
        observations = rows.astype(np.float32).reshape(len(rows), *self.shape)  # a copy, which it may change
        try:
            if self.batched:
                outputs = _numbers(self.function(observations))
            else:
                outputs = np.stack([_numbers(self.function(observation)) for observation in observations])
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise DpicError(f"{self.name} raised {type(error).__name__}: {cause}") from error
        if outputs.shape[:1] != (len(rows),) or outputs.size == 0:
            raise DpicError(
                f"{self.name} gives an array of shape {outputs.shape} for {len(rows)} observations"
            )
        return outputs.reshape(len(rows), -1)


@dataclass(frozen=True)
class _Indexed:
    """Gives a function a discrete observation as an int, or a tuple of them, to look things up by."""

    function: Callable[[Any], Any]

    def __call__(self, observation: np.ndarray) -> Any:
        numbers = tuple(map(int, observation))
        return self.function(numbers if numbers[1:] else numbers[0])


def _numbers(result: Any) -> np.ndarray:
    array = np.array(result.detach().cpu().numpy() if hasattr(result, "detach") else result)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it returned {type(result).__name__}, not numbers")
    return array.astype(np.int64) if array.dtype.kind == "b" else array


@dataclass(frozen=True)
class _Module:
    """A torch module as a function of arrays. Of several results, such as logits and a value, the first."""

    module: Any

    def __call__(self, observations: np.ndarray) -> Any:
        import torch

        dtype = next((p.dtype for p in self.module.parameters() if p.is_floating_point()), torch.float32)
        with torch.inference_mode():
            result = self.module(torch.as_tensor(observations, dtype=dtype))
        result = result[0] if isinstance(result, tuple | list) else result
        return result.logits if isinstance(result, torch.distributions.Categorical) else result


def is_module(source: object) -> bool:
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)


def module_digest(module: Any) -> str:
    return digest(tensor.detach().cpu().double().numpy() for tensor in module.state_dict().values())


def from_module(module: Any, setting: Setting) -> Teacher:
    from torch import nn

    name, inner = type(module).__name__, list(module.modules())
    if any(isinstance(part, nn.RNNBase | nn.RNNCellBase) for part in inner):
        raise recurrent(name)
    if setting.observations is None:
        refuse_images(name, any(isinstance(part, nn.Conv2d) for part in inner), setting)
        sizes = [part.in_features for part in inner if isinstance(part, nn.Linear)]
        setting = replace(setting, observations=Layout.flat(sizes[0]) if sizes else None)
    frozen = _Module(copy.deepcopy(module).cpu().eval())  # the caller's module may go on training
    call, probes = _working_call(frozen, name, setting)
    if setting.continuous_actions and not setting.options.outputs:
        _refuse_open_ending(call, probes, frozen.module, setting)
    return replace(interpreted(name, call, probes, setting, hint="q"), digest=module_digest(module))


def _refuse_open_ending(call: _Call, probes: np.ndarray, module: Any, setting: Setting) -> None:
    """Outputs straight from a linear layer, or from its tanh, may not yet be in the environment's units."""
    from torch import nn

    seen: list[tuple[str, np.ndarray]] = []
    hooks = [
        layer.register_forward_hook(
            lambda _, __, result, key=key: seen.append((key, _numbers(result).ravel()))
        )
        for key, layer in module.named_modules()
        if isinstance(layer, nn.Linear)
    ]
    outputs = call(probes)
    linear, squashed = set(), set()
    for place, row in enumerate(outputs):
        seen.clear()
        call(probes[place : place + 1])
        # A layer may give the means and then the log deviations.
        starts = [(key, values[: len(row)]) for key, values in seen if len(values) >= len(row)]
        linear.add(any(_same(row, start) and not CLIPPED_LAYER.search(key) for key, start in starts))
        squashed.add(any(_same(row, np.tanh(start)) for _, start in starts))
    for hook in hooks:
        hook.remove()
    assert setting.actions is not None
    if all(linear):
        refuse_open_squashing(call.name, setting)
    elif all(squashed) and (np.abs([setting.actions.low, setting.actions.high]) != 1).any():
        raise DpicError(
            f"{call.name} ends in tanh, but the actions are not from -1 to 1; pass --teacher-outputs scaled "
            "if its outputs are scaled to the bounds, or continuous if they are actions as they are"
        )


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-4, atol=1e-5)


def from_function(function: Callable[[np.ndarray], Any], name: str, setting: Setting) -> Teacher:
    return interpreted(name, *_working_call(function, name, setting), setting, hint="q")


def _working_call(
    function: Callable[[np.ndarray], Any], name: str, setting: Setting
) -> tuple[_Call, np.ndarray]:
    """Try the ways in which a function may want its observations, and keep the first that works."""
    if setting.observations is None:
        raise DpicError(f"{name} does not say how many inputs it takes; give an environment or n_inputs")
    refuse_images(name, setting.observations.has_image, setting)
    faults = []
    for call, probes in _conventions(function, name, setting.observations):
        try:
            check_repeatable(call, probes, name)
        except DpicError as error:
            faults.append(error)
        else:
            return call, probes
    raise next((fault for fault in faults if isinstance(fault, _Unrepeatable)), faults[0])


def _conventions(
    function: Callable[..., Any], name: str, given: Layout
) -> Iterator[tuple[_Call, np.ndarray]]:
    # So many rows that a function of one observation cannot take them for its inputs or its outputs.
    probes = given.sample(41 if given.size == 37 else 37)
    shape = given.parts[0].shape if len(given.parts) == 1 else (given.size,)
    for batched in (True, False):
        for each in dict.fromkeys([shape, (given.size,)]):
            yield _Call(name, function, each, batched), probes
    if all(part.kind == "discrete" for part in given.parts):
        yield _Call(name, _Indexed(function), (given.size,), False), probes
    if given.one_hot_size != given.size:
        yield _Call(name, function, (given.one_hot_size,), True), Layout.flat(given.one_hot_size).sample(37)


class _Unrepeatable(DpicError):
    pass


def check_repeatable(forward: Stage, probes: np.ndarray, name: str) -> None:
    """A row's outputs must depend on neither chance, earlier calls nor the other rows of its batch."""
    with np.errstate(all="ignore"):
        together = forward(probes)
        apart = [forward(probes[row : row + 1]) for row in reversed(range(len(probes)))][::-1]
    scale = np.abs(together[np.isfinite(together)]).max(initial=0)
    same = all(outputs.shape[1] == together.shape[1] for outputs in apart) and np.allclose(
        np.concatenate(apart), together, rtol=0, atol=1e-3 * scale, equal_nan=True
    )
    if not same:
        raise _Unrepeatable(
            f"{name} gives different outputs for the same observation; make it deterministic and stateless"
        )
