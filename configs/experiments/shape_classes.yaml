# Needs MPEG-7, COIL and the ape skulls under $MANIFOLDNET_DATA. See docs/gallery/shapes.md.
study: shape_classes
masks: $MANIFOLDNET_DATA/mpeg7
views: $MANIFOLDNET_DATA/coil20
landmarks: $MANIFOLDNET_DATA/dryden_mardia/apes.csv
folds: 7
copies: 3000
samples: 100
