# Needs the MPEG-7 silhouettes under $MANIFOLDNET_DATA. See docs/gallery/shapes.md.
study: shape_clustering
masks: $MANIFOLDNET_DATA/mpeg7
clustered: 300
in_hierarchy: 3000
samples: 100
