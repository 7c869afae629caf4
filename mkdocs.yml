site_name: manifoldnet
theme: readthedocs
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
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: false
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - Training:
      - guides/own-files.md
      - reference/formats.md
      - guides/signals.md
      - guides/images.md
      - guides/model-selection.md
      - guides/training.md
      - guides/report.md
      - guides/sweeps.md
      - guides/carrying-on.md
      - guides/estimator.md
      - guides/export.md
      - gallery/scoreboard.md
      - gallery/grassmannnet.md
      - gallery/yale-b.md
      - guides/classification.md
  - Worked examples:
      - gallery/examples/eigenspace.md
      - gallery/examples/galerkin.md
      - gallery/examples/lobpcg.md
      - gallery/examples/direction-finding.md
      - gallery/examples/rotation.md
      - gallery/examples/diffusion-tensors.md
      - gallery/orthonormal-adapters.md
  - Layers:
      - guides/layers.md
      - guides/heads.md
      - guides/point-layers.md
      - gallery/point-networks.md
      - guides/spectral.md
      - guides/gaussian-processes.md
      - guides/parameters.md
      - guides/minimize.md
  - Geometry:
      - guides/manifolds.md
      - guides/rotations.md
      - guides/hyperbolic.md
      - guides/level-sets.md
  - Statistics:
      - guides/statistics.md
      - gallery/statistics.md
      - guides/distributions.md
      - guides/exact-pga.md
      - guides/analyze.md
  - Vision:
      - guides/shapes.md
      - reference/shape-and-pose-files.md
      - guides/oca.md
      - guides/pose-and-tracking.md
      - guides/flow.md
      - gallery/flow.md
  - Reference:
      - gallery/index.md
      - reference/api.md
      - reference/performance.md
      - reference/kernels.md
      - architecture.md
