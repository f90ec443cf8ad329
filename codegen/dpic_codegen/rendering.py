"""Jinja, set up once for every target."""

from functools import cache
from pathlib import Path

import jinja2

import dpic_templates
from dpic.base.errors import DpicError

TEMPLATES = Path(dpic_templates.__file__).parent


def render(folder: str, template: str, /, own: Path | None = None, **context: object) -> str:
    """Fill a template of `dpic_templates/folder`, or the one of that name in a user's `own` folder."""
    try:
        return _environment(folder, own).get_template(template).render(context)
    except jinja2.TemplateSyntaxError as error:
        raise DpicError(f"{error.filename}, line {error.lineno}: {error.message}") from error
    except Exception as error:
        if own is None or isinstance(error, DpicError):
            raise
        raise DpicError(f"cannot fill the templates in {own}: {type(error).__name__}: {error}") from error


@cache
def _environment(folder: str, own: Path | None) -> jinja2.Environment:
    # With the root last, a user's template can extend ours as "c/policy.j2".
    folders = [path for path in (own, TEMPLATES / folder, TEMPLATES) if path]
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders, encoding="utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
