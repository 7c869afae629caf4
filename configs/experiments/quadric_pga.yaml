# Simulated data only. See docs/gallery/exact-pga.md.
study: quadric_pga
shapes: [0.5, 0, -0.5, -1, -2, -3]
