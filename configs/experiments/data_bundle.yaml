# Rendered data only. See docs/gallery/statistics.md.
study: data_bundle
objects: [stone, truck, chair, plane]
views: 72
lights: 12
rank: 3
size: 32
noise: 0.02
