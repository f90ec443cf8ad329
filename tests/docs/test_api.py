import os
from pathlib import Path

from tests.docs import api_page

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "api.md"


def test_the_api_reference_has_the_present_docstrings():
    text = api_page.page()
    if os.environ.get("DPIC_REFRESH"):
        PAGE.write_text(text, "utf-8")
    assert PAGE.read_text("utf-8") == text, "run DPIC_REFRESH=1 pytest tests/docs/test_api.py"
