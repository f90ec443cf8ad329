import collections
import contextlib
import io
import os
import pickle
import subprocess
import zlib

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dpic.base.errors import DpicError
from dpic.files import pickles, pickles_machine
from dpic.files.pickles import Record, is_pickle, unpickle
from tests.teachers.damage import mutations

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
PLAIN = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(SCALARS, inner), max_leaves=12)
BUILTIN = st.tuples(PLAIN, st.sets(SCALARS), st.dictionaries(st.tuples(SCALARS, SCALARS), SCALARS))
DTYPES = st.sampled_from(["?", "u1", "<i8", ">i4", "<f2", ">f8", "<c16", "<U3", "S2", "<i8,<f4,(2,)u1"])


class Model:
    def __init__(self, **fields):
        vars(self).update(fields)


class Call:
    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


def dumped(value, **options):
    file = io.BytesIO()
    joblib.dump(value, file, **options)
    return file.getvalue()


@given(PLAIN, st.integers(3, 5))
def test_plain_data_takes_the_fast_path_and_equals_the_slow_one(value, protocol):
    data = pickle.dumps(value, protocol)
    assert pickles._is_plain(data)
    assert unpickle(data, "f") == pickles.unpickle_at(data, 0, "f")[0] == value


@given(BUILTIN, st.integers(0, 5))
def test_builtin_data_comes_back_as_itself(value, protocol):
    assert unpickle(pickle.dumps(value, protocol), "f") == value


@given(
    arrays.arrays(DTYPES.map(np.dtype), arrays.array_shapes(min_dims=0, min_side=0, max_side=3)),
    st.sampled_from([lambda a: a, np.transpose, lambda a: np.moveaxis(a, 0, -1) if a.ndim else a]),
    st.sampled_from([dumped, *(lambda value, p=p: pickle.dumps(value, p) for p in range(6))]),
)
def test_arrays_come_back_in_native_order_whatever_their_layout(array, arrange, dump):
    array = arrange(array)
    loaded = unpickle(dump([array]), "f")[0]
    native = array.astype(array.dtype.newbyteorder("="))
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (native.dtype, native.shape, native.tobytes())


@pytest.mark.parametrize("compress", [0, 1, 9, ("gzip", 3), ("bz2", 3), ("xz", 1), ("lzma", 1)])
def test_a_joblib_dump_gives_records_with_their_arrays(compress):
    members = np.asfortranarray([[Model(w=np.arange(3.0)), "a"], [None, np.float32(2)]])
    data = dumped(
        Model(members=members, again=members, sizes=collections.OrderedDict(a=1)), compress=compress
    )
    record = unpickle(data, "f")
    assert is_pickle(data) and record.name == "Model" and record.state["sizes"] == {"a": 1}
    (inner, text), (nothing, number) = record.state["again"]
    assert (inner.state["w"].tolist(), text, nothing, number) == ([0, 1, 2], "a", None, 2)


def test_an_array_that_is_named_twice_is_one_array():
    first, second = unpickle(pickle.dumps([np.arange(3)] * 2, 4), "f")
    assert first is second and first.tolist() == [0, 1, 2]


def test_a_class_is_never_imported():
    record = unpickle(b"\x80\x02cno.such.module\nThing\n)\x81}X\x01\0\0\0aK\x01sb.", "f")
    assert (repr(record), record.args, record.state) == ("no.such.module.Thing", (), {"a": 1})


@pytest.mark.parametrize("function", [os.mkdir, os.system, eval, subprocess.Popen, pickle.loads])
@pytest.mark.parametrize(
    "dump",
    [
        lambda call: pickle.dumps(call, 0),
        lambda call: pickle.dumps(Model(inner=[call])),
        lambda call: dumped(Model(estimators_=np.array([call]))),
    ],
)
def test_a_call_is_refused_by_name_wherever_it_hides(function, dump, tmp_path):
    with pytest.raises(DpicError, match=rf"^f asks to call \w+\.{function.__name__}; dpic never runs"):
        unpickle(dump(Call(function, str(tmp_path / "made"))), "f")
    assert not list(tmp_path.iterdir())


def test_a_call_into_a_model_library_is_only_recorded(tmp_path):
    record = unpickle(pickle.dumps(Call(np.save, str(tmp_path / "made"), 1)), "f")
    assert isinstance(record, Record) and not list(tmp_path.iterdir())


def test_bytes_cannot_pass_for_the_pointers_of_an_object_array():
    build, args, (version, shape, dtype, order, _) = np.array([None]).__reduce__()
    forged = Call(build)
    forged.reduced = build, args, (version, shape, dtype, order, b"A" * 8)
    with pytest.raises(DpicError, match="damaged"):
        unpickle(pickle.dumps(forged), "f")


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x04]\x94\x8e" + (1 << 60).to_bytes(8, "little") + b".",
        b"\x80\x05\x96" + (1 << 34).to_bytes(8, "little") + b".",
        b"\x80\x04})" + b"\x85" * 200_000 + b"Ns.",
        b"\x80\x04})" + b"2\x86" * 80 + b"Ns.",
        b"\x80\x02cbuiltins\nbytearray\nJ\xff\xff\xff\x7f\x85R.",
        b"\x80\x02\x82\x01.",
    ],
    ids=["long bytes", "long bytearray", "deep key", "doubling key", "bytearray of a size", "extension"],
)
def test_a_small_file_that_asks_for_much_is_refused(data):
    with pytest.raises(DpicError):
        unpickle(data, "f")


def test_a_huge_memo_index_allocates_nothing():
    data = b"\x80\x02]r\xff\xff\xff\x7f."
    assert not pickles._is_plain(data) and unpickle(data, "f") == []


def test_shared_contents_cannot_be_copied_without_end():
    text = "x" * 10_000
    with pytest.raises(DpicError, match="far more than its size"):
        unpickle(pickle.dumps([Call(bytearray, text, "latin1") for _ in range(100)]), "f")


def test_the_limits_on_unpacked_size_and_on_items_hold(monkeypatch):
    monkeypatch.setattr(pickles, "MAX_UNPACKED_BYTES", 1 << 20)
    monkeypatch.setattr(pickles_machine, "MAX_OPCODES", 1000)
    with pytest.raises(DpicError, match="unpacks to more than the limit of 1 MiB"):
        unpickle(zlib.compress(bytes(2 << 20)), "f")
    with pytest.raises(DpicError, match="limit of 1,000 pickled items"):
        unpickle(zlib.compress(pickle.dumps([0] * 2000)), "f")


SAMPLE = Model(
    nodes=np.zeros(2, "i8,f8"), parts=np.array([Model(), 1.5]), n=np.int64(3), tags={"a", ("b", 1)}
)


@pytest.mark.parametrize(
    "data",
    [*(pickle.dumps(SAMPLE, p) for p in (0, 2, 5)), dumped(SAMPLE), pickle.dumps({"a": [1, 2.5, "b", {}]})],
    ids=range(5),
)
@pytest.mark.filterwarnings("ignore:invalid escape")
def test_damage_gives_one_line_or_a_value(data):
    for end in range(0, len(data), 7):
        with pytest.raises(DpicError):
            unpickle(data[:end], "f")
    for mutated in mutations(data, 600):
        with contextlib.suppress(DpicError):
            unpickle(mutated, "f")


def test_plain_data_of_very_many_lists_is_counted_too(monkeypatch):
    for module in (pickles, pickles_machine):
        monkeypatch.setattr(module, "MAX_OPCODES", 1000)
    with pytest.raises(DpicError, match="limit of 1,000 pickled items"):
        pickles.unpickle(b"\x80\x04" + b"]" * 2000 + b".", "many.pkl")
