# The tables on known motions in docs/gallery/flow.md.
study: flow_ensembles
ensembles:
  - Wedgelets
  - Wide wedgelets
  - Translating disc
  - Silhouette
  - Cartoon face
  - Turning texture
  - Turning and growing
size: 64
count: 60
estimated: 20
n_neighbors: [4, 6, 12, 20]
seeds: [11, 12, 13, 14, 15]
cube_views: 72
tilts: [0.5, 0.25, 0.38, 0.7]
tolerances: [0.15, 0.25]
measurements: [8, 32, 128, 512]
