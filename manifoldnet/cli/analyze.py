"""Compute the mean, principal modes, clusters and group tests of a sample.

The file or folder holds landmarks, outlines (masks or point lists), a
trajectory, or an array or table of points. The result is an HTML report.
"""

import dataclasses
from argparse import ArgumentParser, Namespace
from pathlib import Path

from manifoldnet.cli.console import add_device, manifold_names, refuse_unknown

EXAMPLES = [
    "manifoldnet analyze skulls.tps --manifold kendall --out runs/skulls",
    "manifoldnet analyze masks/ --manifold elastic --mirror --groups labels.csv --out runs/leaves",
    "manifoldnet analyze covariances.npz --manifold spd --clusters 4 --out runs/covariances",
    "manifoldnet analyze turntable/ --manifold flow --out runs/turntable",
]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, help="a file or a folder")
    add(
        "--manifold",
        required=True,
        help=f"the manifold of the points: {manifold_names()}, or flow for a folder of images; "
        "kendall reads landmarks, and the curves read outlines",
    )
    add("--out", type=Path, required=True, help="a new or empty folder")
    add("--groups", type=Path, help="a table that gives each specimen's name and group")
    add("--modes", type=int, default=3, help="number of principal modes (default: 3)")
    add("--clusters", type=int, help="number of clusters (default: chosen automatically)")
    add("--skip_bad", action="store_true", help="skip invalid specimens, and list them")
    add("--seed", type=int, default=0, help="random seed of the permutation test")
    add_device(parser)

    add = parser.add_argument_group("shapes").add_argument
    add("--mirror", action="store_true", help="treat mirror images as the same shape")
    add("--samples", type=int, default=100, help="points on each outline (default: 100)")
    add(
        "--foreground",
        default="auto",
        choices=["auto", "light", "dark"],
        help="whether the shape in a mask is light or dark",
    )
    add(
        "--no_curves",
        dest="curves",
        action="store_false",
        help="ignore the curves of a TPS file",
    )

    add = parser.add_argument_group("flow").add_argument
    add("--size", type=int, default=128, help="shrink images to this longer side (default: 128)")
    add(
        "--neighbors",
        type=int,
        default=6,
        help="neighbours to compute optical flow to (default: 6)",
    )
    add("--pattern", default="*", help="read only the files that match, such as 'obj1__*'")

    add = parser.add_argument_group("arrays and tables").add_argument
    add("--data.x", dest="x", metavar="NAMES", help="the array or the columns of the points")
    add("--data.group", dest="group", metavar="NAME", help="the column of groups")
    add("--data.shape", dest="shape", type=_sizes, metavar="N,P", help="the shape of one point")
    add("--data.rank", dest="rank", type=int, help="the dimension of subspaces")
    add("--data.mass", dest="mass", type=Path, metavar="FILE", help="the mass matrix of subspaces")
    add(
        "--data.quaternion",
        dest="quaternion",
        choices=["wxyz", "xyzw"],
        help="the component order of quaternions",
    )
    add("--data.angles", dest="angles", choices=["degrees", "radians"], help="the unit of angles")
    add(
        "--data.sample_axis",
        dest="sample_axis",
        choices=["first", "last"],
        help="the axis along which samples are stacked",
    )


def run(options: Namespace, overrides: list[str]) -> None:
    refuse_unknown("analyze", overrides)
    from manifoldnet._core.files import require_empty

    require_empty(options.out, "choose another --out")
    (_analyze_flow if options.manifold.lower() == "flow" else _analyze_points)(options)


def _analyze_flow(options: Namespace) -> None:
    from manifoldnet.data.datasets.views import read_views
    from manifoldnet.flow import FlowGraph, analyze
    from manifoldnet.report.flow import write_flow_analysis

    if options.groups:
        raise ValueError("--manifold flow compares no groups: leave out --groups")
    views = read_views(
        options.path, options.size, pattern=options.pattern, skip_bad=options.skip_bad
    )
    graph = FlowGraph(views.images.to(options.device), options.neighbors)
    analysis = analyze(graph, options.clusters)
    report = write_flow_analysis(analysis, options.out, views.names, views.skipped)
    print(f"{len(graph):,} images, {len(analysis.main):,} in the largest connected part")
    print(f"  dimension  {analysis.embedding.dimension:.1f}")
    print(f"  charts     {len(analysis.charts)}")
    print(f"  clusters   {analysis.tree.n_clusters_}")
    print("Report:", report)


def _analyze_points(options: Namespace) -> None:
    import torch

    from manifoldnet.data.user_files.point_sets import Reading, read_groups, read_points
    from manifoldnet.report.analysis import write_analysis
    from manifoldnet.stats.analysis import analyze

    reading = Reading(**{f.name: getattr(options, f.name) for f in dataclasses.fields(Reading)})
    if options.groups:  # then --data.group names a column of that table
        reading = dataclasses.replace(reading, group="")
    found = read_points(options.path, options.manifold, reading)
    if found.summary:
        print(found.summary)
    groups = found.groups
    if options.groups:
        groups = read_groups(options.groups, found.names, options.group)
    if groups and "" in groups:
        raise ValueError(f"{found.names[groups.index('')]} has no group: give every specimen one")
    points = found.points.to(options.device)
    analysis = analyze(
        found.manifold,
        points,
        groups,
        modes=options.modes,
        clusters=options.clusters,
        generator=torch.Generator().manual_seed(options.seed),
    )
    report = write_analysis(analysis, options.out, found.names, found.skipped, found.targets)

    shares = ", ".join(f"{share:.1%}" for share in analysis.pca.explained_variance_ratio_.tolist())
    print(f"{len(points):,} points of {found.manifold}")
    print(f"  RMS distance to the mean  {analysis.radii.square().mean().sqrt():.6g}")
    print(f"  variance by mode          {shares}")
    print(f"  clusters                  {analysis.tree.n_clusters_}")
    for name, test in analysis.tests.items():
        print(f"  {name + ' test':<25} F = {test.statistic:.4g}, p = {test.pvalue:.2g}")
    print("Report:", report)


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in text.strip("[]()").split(","))
