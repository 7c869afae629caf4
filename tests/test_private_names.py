import re
from pathlib import Path

import manifoldnet

PRIVATE = re.compile(r"\b(?:torch|forward_ad|Tensor)(?:\.\w+)*\._[A-Za-z][\w.]*")
ALLOWED = {"torch._C.__file__"}  # only the path of torch's library, to find its OpenMP


def test_private_names_of_torch_stand_in_one_module():
    package = Path(manifoldnet.__file__).parent
    users = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if set(PRIVATE.findall(path.read_text("utf-8"))) - ALLOWED
    }
    assert users == {"_core/torch_private.py"}
