# The published search on CMU PIE, and the trade with sparseness on rendered faces. See docs/gallery/oca.md.
study: oca_searches
source: $MANIFOLDNET_DATA/pie/PIE_pose27.mat
sizes:  # people, side, steps, levels
  - [10, 25, 100, 0]
  - [66, 100, 500, 0]
  - [66, 100, 500, 2]
