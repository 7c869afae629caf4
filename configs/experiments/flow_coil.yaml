# The tables on real data in docs/gallery/flow.md.
study: flow_coil
coil: $MANIFOLDNET_DATA/coil20
middlebury: $MANIFOLDNET_DATA/middlebury_flow
scenes: [RubberWhale, Venus]
objects: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
pairs: 18
size: 64
templates: 6
