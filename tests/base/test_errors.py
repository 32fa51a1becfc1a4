import pickle
import traceback

import kerasreg as kr


def test_kerasreg_error_prints_under_its_public_name():
    assert traceback.format_exception_only(kr.KerasregError("cause")) == ["kerasreg.KerasregError: cause\n"]


def test_kerasreg_error_is_picklable():
    assert type(pickle.loads(pickle.dumps(kr.KerasregError("cause")))) is kr.KerasregError
