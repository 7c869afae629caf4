"""Which samples of another file may score a finished run."""

import torch

from manifoldnet.data import Samples
from manifoldnet.data.formats.reading import warn_of_data
from manifoldnet.data.stream import blocks
from manifoldnet.data.user_files.arrays import Arrays
from manifoldnet.data.user_files.checks import Checked
from manifoldnet.data.user_files.dependence import row_hashes
from manifoldnet.training.datamodules.base import ManifoldData, Splits
from manifoldnet.training.inference.input_range import Watch


def unseen_samples(arrays: Arrays, checked: Checked, run: ManifoldData, learnt: Splits) -> Samples:
    """The samples of a file whose inputs are not among those that `run` has `learnt` from."""
    samples, watch = checked.samples, Watch(run.input_range)
    for block in blocks(samples.inputs.shape):
        watch.see(samples.inputs[block])
    watch.warn(lambda row: arrays.where("x", int(checked.rows[row])), arrays.names["x"])
    dtype = torch.promote_types(learnt.train.inputs[:1].dtype, torch.float32)

    def keys(part: Samples, with_targets: bool) -> list[tuple[int, int]]:
        points = list(row_hashes(part.points)) if with_targets else [0] * len(part.points)
        targets = (points[index] for index in part.point_index.tolist())
        return list(zip(row_hashes(part.inputs, dtype), targets, strict=True))

    # What a split that was dealt repeats of the training split, new samples may repeat too.
    dealt = run.splits.val if run.test_is_given else run.splits.test
    for whole in (False, True):
        if set(keys(run.splits.train, whole)).isdisjoint(keys(dealt, whole)):
            break
    else:
        return samples
    seen = {*keys(learnt.train, whole), *keys(learnt.val, whole)}
    new = torch.tensor([each not in seen for each in keys(samples, whole)])
    if not new.any():
        raise ValueError(f"the run has learnt from every input of {arrays.path}: give new samples")
    if not new.all():
        warn_of_data(
            f"{int((~new).sum()):,} inputs of {arrays.path} were also in training or validation, "
            "and are left out of the errors"
        )
    return samples if new.all() else samples.subset(new.nonzero()[:, 0])
