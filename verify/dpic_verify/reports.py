"""All the verdicts of one run, for people and for CI."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from dpic_verify.results import PASSING, Result

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True, kw_only=True)
class Verification:
    """True only if every rule and claim is proved and every risk has held. `assume` limits the rules."""

    results: tuple[Result, ...]
    assume: tuple[str, ...]
    rules_file: str
    policy_digest: str
    rules_digest: str

    @property
    def status(self) -> int:
        """The exit status: 0 all proved or held, 1 some violated, else 3."""
        verdicts = {result.verdict for result in self.results}
        return 0 if verdicts and verdicts <= PASSING else 1 if "violated" in verdicts else 3

    @property
    def passed(self) -> bool:
        return self.status == 0

    def __bool__(self) -> bool:
        return self.passed

    def assert_passed(self) -> None:
        """For a test: fail, with the whole report as the message, unless all is proved or has held."""
        __tracebackhide__ = True  # pytest then shows the caller's line
        if not self.passed:
            raise AssertionError(f"not everything is proved or has held:\n{self}")

    def assert_proved(self) -> None:
        """As `assert_passed`, but a risk fails it too, since none is ever proved."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(f"not everything is proved:\n{self}")
        if any(result.verdict == "held" for result in self.results):
            raise AssertionError(f"a risk has held, but is not proved; assert_passed accepts that:\n{self}")

    def __str__(self) -> str:
        lines: list[str] = []
        for result in self.results:
            name = " ".join(result.name.split())  # a line break in it could pass for another verdict
            lines += f"{result.verdict:9} {name}", *(" " * 10 + line for line in self._details(result))
        counts = Counter(result.verdict for result in self.results)
        total = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        return "\n".join(
            [*lines, f"{total} (policy {self.policy_digest[:12]}, rules {self.rules_digest[:12]})"]
        )

    def _details(self, result: Result) -> list[str]:
        assumed = [f"assuming {'; '.join(' '.join(text.split()) for text in result.assume)}"]
        return [*result.details, *(assumed if result.assume else ())]

    def junit(self) -> str:
        """JUnit XML with a test for each result. Any verdict but proved and held is a failure."""
        from xml.etree import ElementTree as xml

        failures = sum(result.verdict not in PASSING for result in self.results)
        root = xml.Element("testsuites")
        suite = xml.SubElement(
            root,
            "testsuite",
            name="dpic verify",
            tests=str(len(self.results)),
            failures=str(failures),
            errors="0",
        )
        properties = xml.SubElement(suite, "properties")
        for name in ("policy_digest", "rules_digest"):
            xml.SubElement(properties, "property", name=name, value=getattr(self, name))
        for result in self.results:
            case = xml.SubElement(suite, "testcase", classname=self.rules_file, name=result.name)
            if result.verdict in PASSING:
                body = xml.SubElement(case, "system-out")
            else:
                body = xml.SubElement(case, "failure", type=result.verdict, message=result.verdict)
            body.text = "\n".join(self._details(result))
        xml.indent(root)
        return _NOT_IN_XML.sub("\ufffd", xml.tostring(root, "unicode")) + "\n"

    def annotations(self) -> list[str]:
        """GitHub Actions commands that mark each result that has not passed at its line of the rule file."""
        commands = []
        for result in self.results:
            if result.verdict not in PASSING:
                place = f"file={_property(self.rules_file)},line={result.line or 1}"
                title, message = f"{result.verdict}: {result.name}", "\n".join(self._details(result))
                commands.append(f"::error {place},title={_property(title)}::{_message(message)}")
        return commands


def _message(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _message(text).replace(":", "%3A").replace(",", "%2C")
