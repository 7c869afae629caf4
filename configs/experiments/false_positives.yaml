# Simulated data only. See docs/gallery/statistics.md.
study: false_positives
trials: 2000
sizes: [12, 18]
spread: 0.5
level: 0.05
resamples: 199
