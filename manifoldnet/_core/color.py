"""How colour becomes grey."""

LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in ITU-R BT.601
