# The pose and recognition tables of docs/guides/pose-and-tracking.md.
study: pose
models: [chair, truck]
noises: [0.05, 0.1, 0.2, 0.4, 0.8, 1.6]
trials: 48
size: 16
templates: 4096
starts: 6
