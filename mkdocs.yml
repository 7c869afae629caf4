site_name: manifoldnet
theme: readthedocs
extra_css: [style.css]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warnings: false }
            filters: ["!^_"]
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - "Guides: training":
      - guides/what-to-use.md
      - guides/own-files.md
      - guides/signals.md
      - guides/images.md
      - guides/classification.md
      - guides/model-selection.md
      - guides/training.md
      - guides/report.md
      - guides/sweeps.md
      - guides/carrying-on.md
      - guides/estimator.md
      - guides/export.md
  - "Guides: layers":
      - guides/layers.md
      - guides/heads.md
      - guides/spectral.md
      - guides/gaussian-processes.md
      - guides/point-layers.md
      - guides/parameters.md
      - guides/own-head.md
  - "Guides: geometry and statistics":
      - guides/manifolds.md
      - guides/rotations.md
      - guides/hyperbolic.md
      - guides/level-sets.md
      - guides/minimize.md
      - guides/own-manifold.md
      - guides/statistics.md
      - guides/distributions.md
      - guides/exact-pga.md
      - guides/analyze.md
  - "Guides: vision":
      - guides/shapes.md
      - guides/oca.md
      - guides/pose-and-tracking.md
      - guides/flow.md
  - Gallery:
      - gallery/index.md
      - gallery/examples/galerkin.md
      - gallery/examples/lobpcg.md
      - gallery/examples/direction-finding.md
      - gallery/examples/rotation.md
      - gallery/examples/diffusion-tensors.md
      - gallery/scoreboard.md
      - gallery/grassmannnet.md
      - gallery/yale-b.md
      - gallery/heads.md
      - gallery/classification.md
      - gallery/point-networks.md
      - gallery/orthonormal-adapters.md
      - gallery/tree-embedding.md
      - gallery/statistics.md
      - gallery/exact-pga.md
      - gallery/shapes.md
      - gallery/oca.md
      - gallery/pose-and-tracking.md
      - gallery/flow.md
  - Reference:
      - reference/configuration.md
      - reference/formats.md
      - reference/shape-and-pose-files.md
      - reference/manifolds.md
      - reference/performance.md
      - reference/benchmark-tables.md
      - reference/kernels.md
      - architecture.md
  - "Reference: API":
      - reference/api/index.md
      - reference/api/manifolds.md
      - reference/api/nn.md
      - reference/api/optim.md
      - reference/api/training.md
      - reference/api/data.md
      - reference/api/report.md
      - reference/api/stats.md
      - reference/api/distributions.md
      - reference/api/rotations.md
      - reference/api/curvature.md
      - reference/api/linalg.md
      - reference/api/shapes.md
      - reference/api/oca.md
      - reference/api/pose.md
      - reference/api/flow.md
      - reference/api/testing.md
