"""Features as people give them: `NAME = EXPRESSION`."""

from collections.abc import Iterable

from dpic.base.errors import DpicError, excerpt
from dpic.base.signature import Inputs
from dpic.expressions import expression as ex
from dpic.expressions.names import Names
from dpic.expressions.parser import Parser


def read_features(texts: Iterable[str], inputs: Inputs) -> tuple[ex.Feature, ...]:
    """Each may use the inputs, and the features before it. A condition counts as 1 where it holds, else 0."""
    parser = Parser(Names(inputs))
    for text in texts:
        name, sign, formula = map(str.strip, text.partition("="))
        try:
            if not (sign and name.isidentifier()) or formula.startswith("="):
                raise DpicError("write NAME = EXPRESSION, such as 'ttc = gap / closing'")
            meaning = parser.meaning(formula)
            if isinstance(meaning, ex.Condition):
                meaning = ex.Conditional(meaning, ex.Number(1), ex.Number(0))
            if not add_feature(parser.names, name, parser.as_value(meaning)).inputs:
                raise DpicError("it reads no input")
        except DpicError as error:
            raise DpicError(f"the feature {excerpt(text)!r}: {error}") from None
    return tuple(parser.names.features)


def add_feature(names: Names, name: str, value: ex.Value) -> ex.Feature:
    """Make a new name stand for a value."""
    if name in names:
        raise DpicError(f"the name {name!r} is taken; choose another")
    names.add(feature := ex.Feature(name, value))
    return feature
