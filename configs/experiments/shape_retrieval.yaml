# Needs the MPEG-7 silhouettes under $MANIFOLDNET_DATA. See docs/gallery/shapes.md.
study: shape_retrieval
masks: $MANIFOLDNET_DATA/mpeg7
spaces: [kendall, angle, elastic]
samples: 100
shortlist: 150  # null takes every elastic distance, at about three times the cost
