"""A certificate's file: JSON with a policy, a rule file with its model, and a proof for each claim."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dpic.base import storage
from dpic.base.errors import DpicError, excerpt
from dpic.policy.policy import Policy
from dpic.policy.reading import from_data, is_policy_data
from dpic.spec.rules import Model, RuleFile, RuleSource, Table, check_keys, place, read_rules, read_toml

FORMAT, VERSION = "dpic-certificate", 1
MAX_BYTES = 256 << 20

Proof = Mapping[str, Any]  # plain data, whose "kind" names its checker


class NotShownError(Exception):
    """A proof does not show its claim. The message says where it falls short."""


@dataclass(frozen=True)
class Certificate:
    """`proofs` has an entry for each claim, by its name."""

    policy: Policy
    rules: RuleFile
    proofs: Mapping[str, Proof]


def certificate_text(policy: Policy, source: RuleSource, file: RuleFile, proofs: Mapping[str, Proof]) -> str:
    """The file's contents. `file` is what was read from `source`."""
    with tempfile.TemporaryDirectory() as folder:
        policy.save(saved := Path(folder, "policy.json"))
        policy_data = json.loads(saved.read_bytes())
    entries = {
        "format": FORMAT,
        "version": VERSION,
        "policy": policy_data,
        "rules": _tables(source),
        "model": file.model and file.model.system,
        "proofs": proofs,
    }
    lines = (f' "{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in entries.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _tables(source: RuleSource) -> Table:
    if not isinstance(source, RuleFile):
        return source if isinstance(source, Mapping) else read_toml(source)[0]
    tables = {"assume": source.assume, "constants": source.constant_values, "rule": source.rules}
    return {key: value for key, value in tables.items() if value} | {
        "system": source.system,
        "claim": source.claims,
    }


def read_certificate(path: storage.PathLike) -> Certificate:
    """Only this file is read, whatever model its rules name."""
    return parse_certificate(storage.read_bytes(path, MAX_BYTES), os.fspath(path))


def parse_certificate(content: bytes, path: str) -> Certificate:
    """The certificate in a file's contents."""
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DpicError(f"{path} is not a certificate: {excerpt(error)}") from error
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise DpicError(f"{path} is not a certificate; dpic verify --certificate writes one")
    with place(path):
        if (version := data.get("version")) != VERSION:
            raise DpicError(f"its format version is {version!r:.40}, and this dpic reads {VERSION}")
        check_keys(data, ("format", "version", "policy", "rules", "model", "proofs"))
        tables, proofs = data.get("rules"), data.get("proofs")
        if not is_policy_data(data.get("policy")):
            raise DpicError("it holds no policy")
        if not (isinstance(tables, dict) and isinstance(tables.get("system"), dict)):
            raise DpicError("it holds no rules with a system")
        if not (isinstance(proofs, dict) and all(isinstance(proof, dict) for proof in proofs.values())):
            raise DpicError("it holds no table of proofs")
        policy = from_data(data["policy"], "its policy", len(content))
        return Certificate(policy, replace(_rule_file(tables, data.get("model")), path=path), proofs)


def _rule_file(tables: Table, carried: object) -> RuleFile:
    """The rules around the model that the certificate carries, which is built in only if it is the same."""
    system = tables["system"]
    if "model" not in system and carried is None:
        return read_rules(tables)
    if not (isinstance(name := system.get("model"), str) and isinstance(carried, dict)):
        raise DpicError("it does not hold the model that its rules name")
    if not name.lower().endswith(".toml"):
        file = read_rules(tables)
        if file.model and json.dumps(file.model.system) == json.dumps(carried):
            return file
    file = read_rules({**tables, "system": {key: system[key] for key in system if key != "model"}})
    digest = hashlib.sha256(json.dumps([tables, carried]).encode()).hexdigest()
    return replace(file, system=system, model=Model(name, carried, False, {}), digest=digest)
