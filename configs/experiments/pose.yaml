# The pose and recognition tables of docs/gallery/pose-and-tracking.md.
study: pose
models: [cube, chair, plane, truck]
noises: [0.2, 0.4, 0.8, 1.6, 3.2]
trials: 600
recognized: 200
size: 32
