"""The constants of `refine_warp`, which its reference and its kernel share."""

# Places stay LEAST_GAP apart. Gains under LEAST_GAIN / m², the error of sampling, are ignored.
LEAST_GAP, LEAST_GAIN, FIRST_DAMPING = 0.05, 0.125, 0.05

# An edge needs a sample of its own where the second difference of the direction reaches ROUGH.
# Without DETAIL_PRICE, a chord would jump over any limb that the other curve lacks.
ROUGH, DETAIL_PRICE = 0.5, 10.0

# The velocity at a vertex, to sixth order, from the first, second and third edge on either side.
VELOCITY_WEIGHTS = (37 / 60, -8 / 60, 1 / 60)
