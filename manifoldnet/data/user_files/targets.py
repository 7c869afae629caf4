"""From targets as users have them to points of a manifold, with what is wrong with each."""

from collections.abc import Collection

from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.names import manifold_name, point_form
from manifoldnet.manifolds.targets import TargetForm, Targets, non_finite

__all__ = ["Targets", "manifold_name", "non_finite", "target_form"]

_PURPOSES = {"rank": "subspaces", "mass": "subspaces", "angles": "angles"}


def target_form(manifold: str | Manifold, targets: Targets, alone: bool = True) -> TargetForm:
    """How targets become points of a manifold that is named, or given with its sizes.

    Unless they are `alone`, an option that they have no use for may be meant for other targets.
    """
    form = point_form(manifold, targets)
    if targets.is_complex and not form.manifold.is_complex:
        raise ValueError(f"y is complex, but {form.manifold} is real: save the real part")
    if alone:
        named = "" if isinstance(manifold, str) else ", or name the manifold without its sizes"
        require_heeded(targets, form.options, form.manifold, named)
    return form


def require_heeded(
    targets: Targets, heeded: Collection[str], manifold: Manifold, remedy: str = ""
) -> None:
    for option, purpose in _PURPOSES.items():
        if getattr(targets, option) is not None and option not in heeded:
            raise ValueError(
                f"--data.{option} is for {purpose}, not for {manifold}: leave it out{remedy}"
            )
