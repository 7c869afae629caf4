# Needs the CMU motion capture clips under $MANIFOLDNET_DATA. See docs/gallery/exact-pga.md.
study: human_poses
folder: $MANIFOLDNET_DATA/cmu_mocap
clips:
  Walking: [02_01.bvh, 02_02.bvh]
  Dancing: [05_02.bvh]
poses: 500
components: 4
