# Needs the MPEG-7 silhouettes under $MANIFOLDNET_DATA. See docs/gallery/shapes.md.
study: elastic_matching
masks: $MANIFOLDNET_DATA/mpeg7
pairs: 100  # fdasrsf, from the bench extra, takes a second for each
