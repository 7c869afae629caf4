import numpy as np
import pytest
import torch

from manifoldnet.data import illumination_subspace
from manifoldnet.data.subjects import match_signs


@pytest.mark.parametrize("count", [5, 40, 1500])
def test_the_subspace_is_numpys_leading_singular_vectors(count):
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(count, 100, generator=generator) * 0.8 ** torch.arange(100)
    expected = torch.from_numpy(np.linalg.svd(images.numpy().T, full_matrices=False)[0][:, :4])
    basis = illumination_subspace(images.view(count, 10, 10), 4)
    torch.testing.assert_close(match_signs(basis, expected), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("images", "found"), [(torch.ones(9, 4, 4), 1), (torch.zeros(9, 4, 4), 0), (torch.eye(2), 2)]
)
def test_too_few_dimensions_name_the_subject(images, found):
    with pytest.raises(ValueError, match=f"of s07 span only {found} dimensions"):
        illumination_subspace(images, 3, "s07")


def test_an_array_of_bytes_spans_what_its_numbers_do():
    pixels = torch.randint(256, (6, 4, 4), dtype=torch.uint8)
    expected = illumination_subspace(pixels.float(), 2)
    torch.testing.assert_close(illumination_subspace(pixels.numpy(), 2), expected)
