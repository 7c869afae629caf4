"""Result files: the machine, and one record per row, by group."""

import importlib.metadata
import json
import platform
import re
from pathlib import Path
from typing import Any

import torch

from experiments.benchmarks.row import Record
from manifoldnet._core.files import write_atomically

FOLDER = Path(__file__).with_name("results")
_PACKAGES = [
    "torch",
    "numba",
    "triton",
    "numpy",
    "scipy",
    "geoopt",
    "pymanopt",
    "pyriemann",
    "roma",
    "jax",
    "jaxlie",
    "spd_learn",
    "pogo-torch",
]


def blank(device: str) -> Record:
    """No results yet, on this machine."""
    machine = f"{_processor()}, {torch.get_num_threads()} threads"
    if device == "cuda":
        machine = torch.cuda.get_device_name()
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    versions = {name: installed[name] for name in _PACKAGES if name in installed}
    return {"format": 1, "device": device, "machine": machine, "versions": versions, "groups": {}}


def read(path: Path) -> Record:
    return json.loads(path.read_bytes())


def merge(new: Record, path: Path) -> None:
    """Add the rows of `new` to the file. One file never mixes two machines."""
    groups: Record = {}
    if path.exists():
        old = read(path)
        if old["machine"] != new["machine"]:
            raise SystemExit(
                f"{path} holds results from {old['machine']}, and these are from {new['machine']}: "
                "delete that file, or write to another with --results PATH"
            )
        groups, new = old["groups"], new | {"versions": old["versions"] | new["versions"]}
    for group, rows in new["groups"].items():
        groups[group] = groups.get(group, {}) | rows
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(_rounded(new | {"groups": groups}), indent=1) + "\n")


def _rounded(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.3g}"))


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor()
