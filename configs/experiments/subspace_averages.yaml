# Needs CMU PIE and Extended Yale B under $MANIFOLDNET_DATA. See docs/gallery/statistics.md.
study: subspace_averages
datasets:
  - {title: PIE, path: $MANIFOLDNET_DATA/pie/PIE_pose27.mat, keep: [0, 21]}
  - {title: Yale B, path: $MANIFOLDNET_DATA/yaleb, size: [48, 42]}
sets: [2, 5]
images: 10
rank: 4  # where the singular values of both data sets drop
count: 20
outliers: [0, 2, 4, 6, 8]
