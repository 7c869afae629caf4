"""The API reference is complete, and its examples give what they say."""

import doctest
import inspect
import re

import docstring_parser
import numpy as np
import pytest
import torch

import manifoldnet as mn

PACKAGES = [name for name in mn.__all__ if inspect.ismodule(getattr(mn, name))]


def public_names(package):
    module = getattr(mn, package)
    found = {name: getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in found.items() if is_ours(thing)}


def is_ours(thing):
    return callable(thing) and str(getattr(thing, "__module__", "")).startswith("manifoldnet")


def arguments(function):
    own = inspect.signature(function).parameters.values()
    named = {p.name for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    return {name for name in named - {"self", "cls"} if not name.startswith("_")}


def gaps_of_name(thing):
    """A function or class lists its arguments in `Args:` or `Attributes:`, and says its result."""
    is_class = inspect.isclass(thing)
    makers = [thing.__init__] if is_class and is_ours(thing.__init__) else []
    texts = [thing.__doc__ or "", *(maker.__doc__ or "" for maker in makers)]
    parsed = [docstring_parser.parse(text, docstring_parser.Style.GOOGLE) for text in texts]
    listed = {n.strip() for doc in parsed for p in doc.params for n in p.arg_name.split(",")}
    expected = getattr(thing, "_fields", ()) or {
        name for each in (makers if is_class else [thing]) for name in arguments(each)
    }
    gaps = sorted(set(expected) - listed) + ([] if thing.__doc__ else ["a docstring"])
    gives = not is_class and inspect.signature(thing).return_annotation not in (None, "None")
    return gaps + (["Returns:"] if gives and parsed[0].returns is None else [])


def gaps_of_method(owner, name):
    """A method names its arguments, in its own docstring or in that of a method it overrides."""
    versions = [getattr(base, name) for base in owner.__mro__ if name in vars(base)]
    if name != "forward" and not all(map(is_ours, versions)):
        return []  # torch, Lightning or scikit-learn describes it
    text = " ".join(version.__doc__ or "" for version in versions if is_ours(version))
    if name == "forward":
        text += owner.__doc__ or ""
    missing = arguments(versions[0]) - set(re.findall(r"\w+", text))
    return sorted(missing) + ([] if text.strip() else ["a docstring"])


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_describes_its_arguments_and_result(package):
    gaps = {}
    for name, thing in public_names(package).items():
        gaps[name] = gaps_of_name(thing)
        for member in vars(thing) if inspect.isclass(thing) else ():
            if not member.startswith("_") and inspect.isroutine(method := getattr(thing, member)):
                gaps[f"{name}.{member}"] = gaps_of_method(thing, member) if is_ours(method) else []
    assert not (found := [f"{name}: {', '.join(g)}" for name, g in gaps.items() if g]), "\n".join(
        found
    )


@pytest.mark.filterwarnings("error::manifoldnet.ConvergenceWarning")
@pytest.mark.parametrize("package", PACKAGES)
def test_the_examples_give_what_they_say(package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    for name, thing in public_names(package).items():
        for example in doctest.DocTestFinder().find(
            thing, name, globs={"mn": mn, "np": np, "torch": torch}
        ):
            torch.manual_seed(0)
            runner.run(example)
    assert runner.tries and not runner.failures
