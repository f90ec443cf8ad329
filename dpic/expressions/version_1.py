"""What version 1 of the policy format and of rule text meant by a condition, in today's expressions."""

from dpic.expressions import expression as ex


def migrated(condition: ex.Condition) -> ex.Condition:
    """In version 1, `min` and `max` were NaN if any argument was. Now only the first argument counts so."""
    match condition:
        case ex.Not(part):
            return ex.Not(migrated(part))
        case ex.AllOf(parts) | ex.AnyOf(parts):
            return type(condition)(tuple(map(migrated, parts)))
    extremes = (node for node in ex.walk(condition) if isinstance(node, ex.Min | ex.Max))
    later = tuple(dict.fromkeys(ex.IsNan(part) for node in extremes for part in node.parts[1:]))
    if not later:
        return condition
    if isinstance(condition, ex.IsNan):
        return ex.AnyOf((condition, *later))
    return ex.AllOf((condition, *map(ex.Not, later)))
