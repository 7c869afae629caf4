# The errors of the approximate constants in docs/gallery/statistics.md.
study: law_constants
rotations: [4, 6, 10]
subspaces: [[4, 2], [10, 3], [12, 6]]
samples: 300
