import csv
import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from manifoldnet._core.files import csv_header, csv_rows


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_formulas_become_text_and_numbers_stay_numbers():
    names = ["=1+1", "\t@a", "-1+1", "-1.5", "a;=1", "<b>"]
    expected = ["'=1+1", "'\t@a", "'-1+1", "-1.5", "a;=1", "<b>"]
    assert cells(csv_header(names)) == [expected] and '"a;=1"' in csv_header(names)


@given(st.text('ab,;"\r\n é', max_size=5), st.floats(width=32, allow_nan=False))
def test_what_is_written_is_read_back(word, number):
    ((text, value, blank),) = cells(csv_rows(np.array([word]), np.float32([[number, np.nan]])))
    assert (text, np.float32(value), blank) == (word, number, "")
