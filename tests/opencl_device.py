import pytest

import warpfit as wf


def skip_without_opencl():
    try:
        wf.chip("opencl")
    except wf.TargetError as error:
        pytest.skip(str(error), allow_module_level=True)
