"""The API reference, from the signatures and docstrings of what `dpic` exports.

Types are shown as the source writes them, so the page is the same on every version of Python and NumPy.
"""

import ast
import dataclasses
import inspect
import re
import sys
import textwrap

import dpic

INTRODUCTION = """\
# Python API

<!-- Made from the docstrings by `DPIC_REFRESH=1 pytest tests/docs/test_api.py`. -->

These names of `dpic` are public, as are the fields of their results; the modules behind them may move.
A command's options are the keywords of its function, of `load`, or of `TeacherOptions` and `LogOptions`.

| Parameter | Takes |
|---|---|
| `policy` | A `Policy`, or a file or model that [`load`](#load) reads |
| `teacher` | Any [teacher](teachers.md) |
| `env` | A Gymnasium id, a system file, `module:function`, a function that makes one, or an instance |
| `rules` | The path of a [rule file](rule-files.md), or its tables as a dictionary |
| `env_kwargs`, `max_episode_steps` | The environment's arguments; the step at which episodes are cut |
| `action_masks` | True also takes [masks](environments.md#action-masks) from `info`; False takes none |
| `episodes`, `seed` | How many episodes to play; the first seed, or in learning the only one |
| `workers`, `scheduler` | How many local processes play episodes; a Dask cluster's address |
| `timeout` | The seconds for each question, after which its answer is unknown |
| `notify` | A function that is given each notice as text |
| `progress` | A function that is given the present stage, and the share that is done |
"""

# These classes also have members that only dpic itself uses.
MEMBERS = {
    "Head": "name values labels",
    "Policy": "inputs heads outputs provenance digest n_leaves action_names act predict save",
    "Teacher": "act scores",
    "Verification": "results assume rules_file policy_digest rules_digest status passed assert_passed "
    "assert_proved",
}


def page():
    exported = [getattr(dpic, name) for name in sorted(dpic.__all__, key=lambda name: (name < "a", name))]
    shown = set(exported)
    # From the end, so that a class which several functions return stands with `verify` or `load_teacher`.
    sections = [section(item, shown) for item in reversed(exported)]
    return "\n".join([INTRODUCTION, *reversed(sections)])


def section(item, shown):
    """An export, with the classes of its result that are not yet `shown`."""
    if inspect.isclass(item):
        parts = [code(outline(item)), docstring(item)]
    else:
        parts = [code(signature(item)), docstring(item)]
        kinds = classes_in(syntax(item).returns, item, shown)
        if results := [outline(kind, described=True) for kind in kinds]:
            parts.append(code("\n\n".join(results)))
    return "\n\n".join([f"## `{item.__name__}`", *parts]) + "\n"


def syntax(item):
    return ast.parse(textwrap.dedent(inspect.getsource(item))).body[0]


def code(text):
    return f"```text\n{text}\n```"


def docstring(item):
    """As Markdown: a NumPy-style section becomes a list."""
    text = ast.get_docstring(syntax(item))
    assert text, f"dpic.{item.__name__} has no docstring"
    text = re.sub(r"(?m)^(\w+)\n-+$", r"\1:\n", text)
    return re.sub(r"(?m)^(\w+) : ", r"- `\1`: ", text)


def signature(function):
    """With defaults and the result's type, but without the parameters' types."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature(
        [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    )
    text = f"{function.__name__}{bare} -> {ast.unparse(syntax(function).returns)}"
    text = re.sub(r"<(?:built-in )?function (\w+)[^>]*>", r"\1", text)
    return textwrap.fill(text, 110, subsequent_indent="    ", break_on_hyphens=False)


def outline(kind, described=False):
    """A class's fields and methods, inherited ones too, each with its comment or docstring."""
    top = syntax(kind)
    bases = ", ".join(base.__name__ for base in kind.__bases__ if issubclass(base, Exception))
    lines = comment(top) if described else []
    for owner in reversed(kind.__mro__):
        if owner.__module__.startswith("dpic"):
            source = inspect.getsource(owner).splitlines()
            for node in syntax(owner).body:
                lines += member(owner, node, source, MEMBERS.get(kind.__name__, "").split())
    return "\n    ".join([f"class {top.name}{bases and f'({bases})'}:", *(lines or ["..."])])


def member(owner, node, source, public):
    if isinstance(node, ast.AnnAssign):
        name, lines = node.target.id, [line[4:] for line in source[node.lineno - 1 : node.end_lineno]]
    elif isinstance(node, ast.FunctionDef) and ".setter" not in "".join(
        map(ast.unparse, node.decorator_list)
    ):
        is_property = any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
        text = (
            f"{node.name}: {ast.unparse(node.returns)}"
            if is_property
            else signature(getattr(owner, node.name))
        )
        name, lines = node.name, [*text.splitlines(), *(f"    {line}" for line in comment(node))]
    else:
        return []
    return lines if (name in public if public else name == "__init__" or name[0] != "_") else []


def comment(node):
    return [f"# {line}" for line in (ast.get_docstring(node) or "").splitlines() if line]


def classes_in(annotation, owner, shown):
    """dpic's classes that an annotation in `owner` names, and those of their fields in turn."""
    for node in ast.walk(annotation):
        kind = vars(sys.modules[owner.__module__]).get(node.id) if isinstance(node, ast.Name) else None
        if inspect.isclass(kind) and kind.__module__.startswith("dpic") and kind not in shown:
            shown.add(kind)
            yield kind
            if dataclasses.is_dataclass(kind):
                for field in syntax(kind).body:
                    if isinstance(field, ast.AnnAssign):
                        yield from classes_in(field.annotation, kind, shown)
