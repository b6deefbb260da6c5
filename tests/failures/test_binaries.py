"""Errors of modules that were built against another release."""

import pytest

from knowngood.failures.binaries import mismatch_in

SITE = "<env>/lib/python3.11/site-packages"
FRAMES = f'  File "{SITE}/app/main.py", line 1\n  File "{SITE}/frames/_libs/__init__.py", line 9\n'


@pytest.mark.parametrize(
    "error",
    [
        "ValueError: numpy.dtype size changed, may indicate binary incompatibility.",
        "AttributeError: _ARRAY_API not found",
        "RuntimeError: module compiled against API version 0x10 but this version of numpy is 0xe",
        "ImportError: scipy.linalg.cython_blas does not export expected C function dgemm",
        "OSError: libtorch_cuda_cu.so: cannot open shared object file: No such file or directory",
    ],
)
def test_the_code_that_loaded_the_module_comes_first(error):
    later = f"{SITE}/other/late.py:3: DeprecationWarning"
    files = ["frames/_libs/__init__.py", "app/main.py"]
    assert mismatch_in(f"{FRAMES}{error}\n{later}") == (error, files)


def test_an_undefined_symbol_names_its_own_module():
    error = f"ImportError: {SITE}/vision/_C.abi3.so: undefined symbol: _ZN3c104cuda"
    assert mismatch_in(FRAMES + error)[1][0] == "vision/_C.abi3.so"


def test_a_warning_or_another_error_is_no_mismatch():
    warning = "RuntimeWarning: numpy.ufunc size changed, may indicate binary incompatibility"
    assert mismatch_in(f"{warning}\n{FRAMES}KeyError: 'a'") is None
