"""Motion capture in the Biovision hierarchy format."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.formats.reading import read_lines, reading, warn_of_data
from manifoldnet.manifolds.level_set.bone_lengths import MAX_JOINTS, BoneLengths
from manifoldnet.rotations import from_rotvec

MAX_POSITIONS = 1 << 28
_STRETCH = 1e-3  # of the longest bone: more than rounding to the digits of a file
_CHANNELS = [axis + kind for kind in ("position", "rotation") for axis in "xyz"]


@dataclass(frozen=True)
class Motion:
    """A motion-capture clip of T frames and J joints. End sites count as joints.

    Attributes:
        names: The name of each joint.
        parents: The index of each joint's parent; -1 for the first joint.
        positions: The joints' world coordinates `(T, J, 3)`, in float64 and in the file's unit.
        root_rotations: The rotations `(T, 3, 3)` from the axes of the joint `root` to the world's.
        frame_time: The seconds between two frames.
        root: The index of the joint that carries the body. Any joints before it only mark the
            origin of the scene.
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]
    positions: Tensor
    root_rotations: Tensor
    frame_time: float
    root: int = 0

    def manifold(self) -> BoneLengths:
        """The manifold of this skeleton's poses. It raises an error if a bone's length varies."""
        lengths, usual, stretched = _bones(self._from_root(), self.parents)
        if stretched.any():
            frame, bone = stretched.nonzero()[0].tolist()
            raise ValueError(
                f"the bone to {self.names[bone + 1]} has length {lengths[frame, bone]:.4g} in "
                f"frame {frame}, but mostly {usual[bone]:.4g}: choose lengths for BoneLengths, and "
                "project() the positions"
            )
        return BoneLengths(self.parents, [0, *(usual * (usual > 1e-6 * usual.max())).tolist()])

    def poses(self) -> Tensor:
        """Points `(T, J, 3)` of `manifold()`: the joints relative to `root`, in its own axes."""
        return self.manifold().project(self._from_root() @ self.root_rotations)

    def _from_root(self) -> Tensor:
        relative = self.positions - self.positions[:, self.root, None]
        relative[:, : self.root] = 0
        return relative


def _bones(positions: Tensor, parents: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Their lengths (T, J - 1), their usual lengths, and where the two differ."""
    lengths = (positions[:, 1:] - positions[:, parents[1:]]).norm(dim=-1)
    usual = lengths.median(0).values
    return lengths, usual, (lengths - usual).abs() > _STRETCH * usual.max()


@dataclass
class _Joint:
    name: str
    parent: int
    offset: list[float] | None = None
    channels: list[str] = field(default_factory=list)


def read_bvh(path: str | os.PathLike[str]) -> Motion:
    r"""Read a motion-capture clip of one skeleton from a BVH file.

    The file's rotations are in degrees, about moving axes, in the order of their channels. A
    position channel replaces that coordinate of the joint's offset. If the count `Frames:` is off
    by one, the frames that are there are read, with a `DataWarning`.

    Args:
        path: The file.

    Returns:
        The skeleton, and the position of each joint in each frame.

    Examples:
        >>> from pathlib import Path
        >>> bone = "ROOT arm {\nOFFSET 0 0 0 CHANNELS 1 Zrotation End Site { OFFSET 2 0 0 } }"
        >>> text = f"HIERARCHY\n{bone}\nMOTION\nFrames: 1\nFrame Time: 0.1\n90\n"
        >>> _ = Path("arm.bvh").write_text(text)
        >>> mn.data.read_bvh("arm.bvh").positions[0, 1].round().tolist()
        [0.0, 2.0, 0.0]
    """
    with reading(path):
        lines = read_lines(Path(path))
        words = _Words(lines)
        joints = _hierarchy(words)
        frames, frame_time = _motion_header(words)
        if frames * len(joints) > MAX_POSITIONS:
            raise words.error(f"over {MAX_POSITIONS:,} joint positions: split the clip")
        values = _values(lines, words.line, frames, sum(len(joint.channels) for joint in joints))
    if len(values) != frames:
        warn_of_data(f"{path}: the header promises {frames} frames, and {len(values)} are read")
    names, parents = zip(*((joint.name, joint.parent) for joint in joints), strict=True)
    positions, turns = _forward_kinematics(joints, values)
    # Some rigs hang the hips from a mark on the floor, and move them by their position channels.
    free = _bones(positions, parents)[2].any(0).tolist() if turns[1:] else []
    root = next((j for j in range(1, len(turns)) if free[j - 1]), 0)
    return Motion(names, parents, positions, turns[root].contiguous(), frame_time, root)


class _Words:
    """The words of the header, with the number of the line that the last one is on."""

    def __init__(self, lines: list[str]) -> None:
        self.line = 0
        self._words = self._scan(lines)

    def _scan(self, lines: list[str]) -> Iterator[str]:
        for self.line, text in enumerate(lines, 1):
            # A name runs to its brace or to the end of the line, and may hold spaces.
            if named := re.match(r"\s*(ROOT|JOINT)\b([^{]*)(.*)", text, re.IGNORECASE):
                yield from (named[1], named[2].strip())
                text = named[3]
            yield from re.findall(r"[{}]|[^\s{}:]+", text)

    def take(self) -> str:
        if (word := next(self._words, None)) is None:
            raise ValueError("it ends before the first frame: it is cut short, or no BVH file")
        return word

    def expect(self, *keywords: str) -> None:
        for keyword in keywords:
            if (word := self.take()).lower() != keyword.lower():
                raise self.error(f"expected {keyword} of a BVH file in UTF-8, not {word[:30]!r}")

    def number(self) -> float:
        return _number(self.take(), self.line)

    def count(self, what: str, least: int, most: int) -> int:
        if not least <= (value := self.number()) <= most or value % 1:
            raise self.error(
                f"{value:g} {what}: it must be a whole number from {least} to {most:,}"
            )
        return int(value)

    def error(self, message: str) -> ValueError:
        return ValueError(f"line {self.line}: {message}")


def _number(word: str, line: int) -> float:
    try:
        if math.isfinite(value := float(word)) and abs(value) < 1e30:
            return value
    except ValueError:
        pass
    raise ValueError(f"line {line}: expected a finite number such as -1.5, not {word[:30]!r}")


def _hierarchy(words: _Words) -> list[_Joint]:
    words.expect("HIERARCHY", "ROOT")
    joints, current = [_Joint(words.take(), -1)], 0
    words.expect("{")
    while current >= 0:
        joint, word = joints[current], words.take()
        match word.lower():
            case "offset" if joint.offset is None:
                joint.offset = [words.number() for _ in range(3)]
            case "channels" if not joint.channels:
                joint.channels = [
                    words.take().lower() for _ in range(words.count("channels", 0, 6))
                ]
                if len(set(joint.channels) & set(_CHANNELS)) < len(joint.channels):
                    raise words.error("channels must be distinct, from Xposition to Zrotation")
            case "joint" | "end":
                name = words.take()  # of an end, "Site"
                joints.append(
                    _Joint(name if word.lower() == "joint" else f"{joint.name} end", current)
                )
                current = len(joints) - 1
                words.expect("{")
                if len(joints) > MAX_JOINTS:
                    raise words.error(f"over {MAX_JOINTS:,} joints: export a smaller skeleton")
            case "}":
                if joint.offset is None:
                    raise words.error(f"{joint.name} has no OFFSET")
                current = joint.parent
            case _:
                raise words.error(f"unexpected {word[:30]!r} in {joint.name}: check its braces")
    if len(joints) == 1:
        raise words.error("the skeleton has no bones")
    return joints


def _motion_header(words: _Words) -> tuple[int, float]:
    if (word := words.take()).lower() != "motion":
        remedy = "export one skeleton a file" if word.lower() == "root" else "check the braces"
        raise words.error(f"expected MOTION, not {word[:30]!r}: {remedy}")
    words.expect("Frames")
    frames = words.count("frames", 0, MAX_POSITIONS)
    words.expect("Frame", "Time")
    if (frame_time := words.number()) < 0:
        raise words.error("the frame time is negative")
    return frames, frame_time


def _values(lines: list[str], header: int, frames: int, channels: int) -> Tensor:
    """The table (frames, channels) after the first `header` lines."""
    rows = [(line, text) for line, text in enumerate(lines[header:], header + 1) if text.strip()]
    if abs(len(rows) - frames) > 1 or not rows:
        raise ValueError(
            f"the header promises {frames} frames, but {len(rows)} lines follow: correct "
            "'Frames:' if the clip was edited, or export it again"
        )
    try:
        values = np.loadtxt([text for _, text in rows], comments=None, ndmin=2)
        if values.shape == (len(rows), channels) and (np.abs(values) < 1e30).all():
            return torch.from_numpy(values)
    except ValueError:
        pass
    for line, text in rows:  # slowly, to name the fault
        if (count := len([_number(word, line) for word in text.split()])) != channels:
            raise ValueError(
                f"line {line}: {count} numbers, but the joints have {channels} channels"
            )
    raise ValueError("the frames hold numbers that are not plain decimals")


def _forward_kinematics(joints: list[_Joint], values: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The positions, and the turns of the joints from the root to the first that branches."""
    axes, columns = torch.eye(3, dtype=values.dtype), iter(values.T)
    positions = values.new_zeros(len(values), len(joints), 3)
    # Joints come depth first, so only the turns of the present joint's ancestors are needed.
    ancestors = [(-1, axes.expand(len(values), 3, 3))]
    children, trunk = Counter(joint.parent for joint in joints), list[Tensor]()
    for j, joint in enumerate(joints):
        while ancestors[-1][0] != joint.parent:
            ancestors.pop()
        turn = outer = ancestors[-1][1]
        offset = values.new_tensor(joint.offset).repeat(len(values), 1)
        for channel in joint.channels:
            axis, column = "xyz".index(channel[0]), next(columns)
            if channel.endswith("position"):
                offset[:, axis] = column
            else:
                turn = turn @ from_rotvec(column.deg2rad().unsqueeze(1) * axes[axis])
        start = positions[:, joint.parent] if j else 0
        positions[:, j] = start + (outer @ offset.unsqueeze(-1)).squeeze(-1)
        ancestors.append((j, turn))
        if len(trunk) == j and children[joint.parent] == 1 and children[j]:
            trunk.append(turn)
    return positions, trunk
