# The tracking tables of docs/gallery/pose-and-tracking.md. Needs TUM RGB-D's fr1/xyz ground truth.
study: tracking
camera:
  path: $MANIFOLDNET_DATA/tum_fr1_xyz/freiburg1_xyz-groundtruth.txt
  noise: 0.03
  outliers: 0.1
  outlier_noise: 0.3
  trial: 600
  particles: 2000
  accelerations: [0.3, 0.6, 1.2]
  gains: [0.15, 0.2, 0.3, 0.4]
  gates: [0.15, 0.2, 0.3]
subspace:
  n: 6
  p: 2
  speed: 0.02
  wander: 0.01
  noise: 0.15
  steps: 300
  runs: 4
  particles: 4000
  accelerations: [0.0005, 0.001, 0.002]
  forgettings: [0.6, 0.7, 0.8, 0.85, 0.9, 0.95]
