# The tables on known motions in docs/gallery/flow.md.
study: flow_ensembles
size: 64
count: 60
n_neighbors: [4, 6, 20]
cube_views: 72
measurements: [8, 16, 32, 64, 128, 256, 512]
seed: 3
