# Needs CMU PIE and Extended Yale B under $MANIFOLDNET_DATA. See docs/gallery/statistics.md.
study: illumination_spaces
images: 10
draws: 10
studies:
  - faces: {title: "PIE, lights off", path: $MANIFOLDNET_DATA/pie/PIE_pose27.mat, keep: [0, 21]}
    sizes: [[16, 16], [8, 8], [5, 5]]
    patches: {eye: [2, 10, 2, 14], nose: [10, 20, 11, 21], mouth: [22, 30, 8, 24], strip: [16, 17, 0, 32]}
    dust: [100, 30]
  - faces: {title: "PIE, lights on", path: $MANIFOLDNET_DATA/pie/PIE_pose27.mat, keep: [21, 42]}
    sizes: [[16, 16], [8, 8], [5, 5]]
  - faces: {title: Yale B, path: $MANIFOLDNET_DATA/yaleb, size: [192, 168]}
    sizes: [[96, 84], [48, 42], [24, 21], [12, 10], [6, 5]]
    patches: {eye: [35, 70, 15, 70], nose: [80, 125, 55, 115], mouth: [135, 170, 40, 130], strip: [96, 97, 0, 168]}
    dust: [100, 30]
