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
      - own-files.md
      - formats.md
      - signals.md
      - images.md
      - choosing.md
      - training.md
      - report.md
      - sweeps.md
      - carrying-on.md
      - estimator.md
      - export.md
      - scoreboard.md
      - grassmannnet.md
      - yale-b.md
      - classification.md
  - Worked examples:
      - examples/eigenspace.md
      - examples/galerkin.md
      - examples/lobpcg.md
      - examples/direction-finding.md
      - examples/rotation.md
      - examples/diffusion-tensors.md
      - studies/orthonormal-adapters.md
  - Layers:
      - layers.md
      - heads.md
      - point-layers.md
      - studies/point-networks.md
      - spectral.md
      - gaussian-processes.md
      - parameters.md
      - minimize.md
  - Geometry:
      - manifolds.md
      - rotations.md
      - hyperbolic.md
      - level-sets.md
  - Statistics:
      - statistics.md
      - statistics-studies.md
      - distributions.md
      - exact-pga.md
      - analyze.md
  - Vision:
      - shapes.md
      - shape-and-pose-files.md
      - oca.md
      - pose-and-tracking.md
      - flow.md
      - flow-studies.md
  - Reference:
      - gallery.md
      - api.md
      - performance.md
      - kernels.md
      - architecture.md
