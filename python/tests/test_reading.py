import hashlib
import json
import pickle
import random
import struct
import subprocess
import tracemalloc
import warnings
from collections.abc import Mapping
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

import tensorfs
from tensorfs._program import find_program
from tests.support import TESTDATA, Case, counting, status


def sha256(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


class Values(Case):
    def test_fixtures_give_what_their_libraries_do(self):
        cases = ["safetensors/dtypes", "safetensors/names", "safetensors/sharded", "sparse/sparse-torch"]
        cases += ["torch/dtypes", "released/zt2-affine", "numpy/deflated", "zt2/v2-zstd", "dcp/boxes"]
        as_stored = widened = 0
        for case in cases:
            answers = TESTDATA / f"{case}.expect.json"
            expected = json.loads(answers.read_bytes())
            with warnings.catch_warnings(action="ignore"):
                model = self.open(answers.parent / expected["source"])
            for want in expected["tensors"]:
                with self.subTest(case=case, name=want["name"]):
                    if want["layout"] == "dense" and "block" not in model.info(want["name"]):
                        dtype, digest = want["dtype"], want["sha256"]
                        as_stored += 1
                    elif "f32_sha256" in want:
                        dtype, digest = "float32", want["f32_sha256"]
                        widened += 1
                    else:
                        continue
                    got = model[want["name"]]
                    self.assertEqual((got.dtype.name, list(got.shape), sha256(got)), (dtype, want["shape"], digest))
                    if got.ndim:
                        self.assert_same(model.get_slice(want["name"])[1:], got[1:])
        self.assertGreater(as_stored, 50)
        self.assertGreater(widened, 5)

    def test_blocks_and_packed_types_come_as_float32(self):
        for file in ("gguf/types-little.gguf", "safetensors/dtypes.safetensors"):
            model = self.open(TESTDATA / file)
            names = [name for name in model if "block" in model.info(name)]
            self.assertTrue(names)
            for name in names[:3]:
                values = subprocess.check_output([find_program(), "cat", "--float32", TESTDATA / file, name])
                want = np.frombuffer(values, np.float32).reshape(model.info(name)["shape"])
                self.assert_same(model[name], want)
                self.assert_same(model.get_slice(name)[-1, 1:3], want[-1, 1:3])

    def test_a_gguf_weight_is_multiplied_by_its_factor(self):
        def record(name, length, ggml_type, offset):
            return struct.pack(f"<Q{len(name)}sIQIQ", len(name), name, 1, length, ggml_type, offset)

        header = b"GGUF" + struct.pack("<IQQ", 3, 2, 0) + record(b"a.weight", 32, 43, 0) + record(b"a.scale", 1, 0, 32)
        codes = np.arange(32).astype(ml_dtypes.float8_e4m3fn)
        file = self.folder / "model.gguf"
        file.write_bytes(header + bytes(-len(header) % 32) + codes.tobytes() + struct.pack("<f28x", 3))
        self.assert_same(self.open(file)["a.weight"], codes.astype(np.float32) * 3)

    def test_strings_and_dates(self):
        arrays = {"text": np.array(["a", "bcd"]), "days": np.array(["2020-01-02"], "M8[D]"), "raw": np.array([b"xy"])}
        np.savez(self.folder / "model.npz", **arrays)
        model = self.open(self.folder / "model.npz")
        for name, want in arrays.items():
            self.assert_same(model[name], want)
            self.assert_same(model.get_slice(name)[-1:], want[-1:])

    def test_a_type_that_only_numpy_would_accept_is_refused(self):
        for dtype in ("O", "f8", "float64"):
            header = json.dumps({"x": {"dtype": dtype, "shape": [1], "data_offsets": [0, 8]}}).encode()
            file = self.folder / f"{dtype}.safetensors"
            file.write_bytes(len(header).to_bytes(8, "little") + header + b"\x01" * 8)
            with self.assertRaisesRegex(tensorfs.Error, dtype):
                self.open(file)["x"]

    def test_ml_dtypes_is_imported_only_for_its_own_types(self):
        code = """
            with tensorfs.open(sys.argv[1]) as model:
                for name in ("plain", "brain"):
                    print(model[name].dtype, "ml_dtypes" in sys.modules)
        """
        file = self.save({"plain": counting(2), "brain": np.ones(2, ml_dtypes.bfloat16)})
        self.assertEqual(self.start_python(code, file).stdout.read(), "int32 False\nbfloat16 True\n")

    def test_an_array_is_writable_and_outlives_the_model(self):
        want = {"x": counting(1 << 20), "scalar": np.array(2, ml_dtypes.bfloat16), "empty": np.zeros((0, 3))}
        want["empty bfloat16"] = np.zeros((2, 0), ml_dtypes.bfloat16)
        with tensorfs.open(self.save(want)) as model:
            got = dict(model)
            model["x"][:] = 0
            self.assert_same(model["x"], want["x"])
        for name in want:
            self.assert_same(got[name], want[name])
            self.assertTrue(got[name].flags.writeable)
        with self.assertRaisesRegex(tensorfs.Error, "closed"):
            model["x"]

    def test_large_arrays_of_any_size_are_aligned_and_freed_one_by_one(self):
        want = {str(extra): counting((1 << 20) + extra) for extra in (0, 1, 1 << 18, (1 << 19) - 1, 16 << 20)}
        model = self.open(self.save(want))
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        got = dict(model)
        for name, array in want.items():
            self.assert_same(got[name], array)
            self.assertEqual(got[name].ctypes.data % 16, 0)
            before, _ = tracemalloc.get_traced_memory()
            del got[name]
            after, _ = tracemalloc.get_traced_memory()
            self.assertGreater(before - after, array.nbytes * 0.99)

    def test_it_is_a_mapping_that_reads_nothing_unasked(self):
        file = self.save({"b": counting(1 << 20), "a": counting(2, 3)}, metadata={"step": "7"})
        model = self.open(file, dtype="float32")
        self.assertIsInstance(model, Mapping)
        self.assertEqual(list(model.keys()), ["a", "b"])
        self.assertTrue("b" in model and "c" not in model and model == model and model != {})
        self.assertIsNone(model.get("c"))
        self.assertEqual(model.metadata(), {"step": "7"})
        sidecar = {"name": "a", "dtype": "int32", "shape": [2, 3], "layout": "dense", "numel": 6, "nbytes": 24}
        self.assertEqual(model.info("a"), sidecar)
        self.assertLess(status(model)["bytes_served"], 1 << 20)
        self.assertRegex(repr(model), r"model.safetensors' --dtype.float32: safetensors, 2 tensors as np>")
        for look_up in (model.__getitem__, model.get_tensor, model.get_slice, model.info):
            self.assertRaises(KeyError, look_up, "c")
        self.assertRaises(TypeError, pickle.dumps, model)

    def test_it_describes_tensors_as_safe_open_does(self):
        file = TESTDATA / "safetensors/dtypes.safetensors"
        model = self.open(file)
        with safe_open(file, "np") as library:
            self.assertEqual(model.metadata(), library.metadata())
            for name in set(library.keys()) - {"float4_e2m1fn"}:
                got, want = model.get_slice(name), library.get_slice(name)
                self.assertEqual((got.get_dtype(), got.get_shape()), (want.get_dtype(), want.get_shape()))

    def test_names_that_become_equal_stay_apart(self):
        header = b'{"a\xff":{"dtype":"U8","shape":[],"data_offsets":[0,1]},'
        header += b'"a\xfe":{"dtype":"U8","shape":[],"data_offsets":[1,2]}}'
        file = self.folder / "model.safetensors"
        file.write_bytes(len(header).to_bytes(8, "little") + header + b"\x01\x02")
        self.assertEqual(sorted(map(int, self.open(file).values())), [1, 2])


class Slices(Case):
    def test_random_keys_against_numpy(self):
        want = counting(7, 5, 6)
        arrays = {"own": want, "ml_dtypes": want.astype(ml_dtypes.bfloat16)}
        model = self.open(self.save(arrays))
        rng = random.Random(0)

        def item():
            bounds = [rng.choice([None, None, rng.randint(-9, 9)]) for _ in range(2)]
            return rng.choice([rng.randint(-5, 4), *[slice(*bounds, rng.choice([None, 1, 2, -1, -3]))] * 3])

        # Small limits reach the code for large tensors.
        for gap, scratch in ((256 << 10, 8 << 20), (130, 260), (4, 8)):
            with mock.patch.multiple("tensorfs._tensor", _MAX_GAP=gap, _MAX_SCRATCH=scratch):
                for _ in range(150):
                    key = [item() for _ in range(rng.randint(0, 3))]
                    for extra in rng.sample([None, ...], rng.randint(0, 2)):
                        key.insert(rng.randint(0, len(key)), extra)
                    name = rng.choice(list(arrays))
                    with self.subTest(key=key):
                        self.assert_same(model.get_slice(name)[tuple(key)], np.asarray(arrays[name][tuple(key)]))
        for key in ([3, -1, 3], np.array([2]), [], ([1, 0], 2, slice(1, 3)), np.int64(2)):
            self.assert_same(model.get_slice("own")[key], want[key])
        for key in (7, -8, (0, 0, 0, 0), (..., ...), True, [True] * 7, 1.5, (0, [1]), "a"):
            self.assertRaises(IndexError, model.get_slice("own").__getitem__, key)

    def test_only_the_chosen_rows_are_read(self):
        want = counting(8, 1024, 256)
        model = self.open(self.save({"experts": want}))
        for key in (np.s_[3, 100:110], np.s_[::4, :10], np.s_[[7, 0], -1]):
            before = status(model)["bytes_served"]
            self.assert_same(model.get_slice("experts")[key], want[key])
            self.assertLess(status(model)["bytes_served"] - before, want[key].nbytes + 2048)


class Flags(Case):
    def test_a_lora_gives_the_merge_of_peft(self):
        adapter = TESTDATA / "lora/checkpoint/adapter_model.safetensors"
        model = self.open(TESTDATA / "lora/bases/llama", lora=adapter)
        for name, want in load_file(TESTDATA / "lora/checkpoint/expected.safetensors").items():
            np.testing.assert_allclose(model[name], want, atol=1e-5)

    def test_switches_lists_paths_and_numbers(self):
        ones = self.save({name: np.ones(2, np.float32) for name in ("a", "b", "c")})
        fives = self.save({"a": np.full(2, 5, np.float32), "b": np.ones(2, np.float32)}, "-five s,=.safetensors")
        flags = {"drop": ["b", "c"], "average": fives, "weights": "3,1", "dtype": "float16", "cache_size": 1 << 20}
        model = self.open(bytes(ones), **flags, no_verify=True, nest=False, lora=None)
        self.assertEqual(list(model), ["a"])
        self.assert_same(model["a"], np.full(2, 2, np.float16))

    def test_errors_have_the_programs_message(self):
        file = self.save({"a": counting(2)})
        for source, flags, message in [
            (file, {"dequantise": True}, r"^unknown flag: --dequantise; did you mean --dequantize\?$"),
            (file, {"dtype": "int3"}, "int3"),
            (file, {"set": True, "dtype": "float16"}, '"true" for "--set"'),
            (self.folder / "missing", {}, "no such file"),
            ("--help", {}, "--help.*no such file"),
            ("a\0b", {}, "null byte"),
            (file, {"listen": "127.0.0.1:0"}, "does not take listen"),
            (file, {"name": "x"}, "does not take name"),
            (file, {"name=x": True}, "no keyword"),
            (file, {"help": True}, "before it was ready"),
            (file, {"framework": "jax"}, "jax"),
        ]:
            with self.subTest(flags=flags), self.assertRaisesRegex(tensorfs.Error, message):
                tensorfs.open(source, **flags)

    def test_notes_are_warnings_at_the_callers_line(self):
        quantized = min(file.parent for file in (TESTDATA / "scaled").glob("*/config.json"))
        with self.assertWarnsRegex(UserWarning, "dequantize") as caught:
            tensorfs.open(quantized).close()
        self.assertEqual(caught.filename, __file__)
        with warnings.catch_warnings(action="error"), self.assertRaises(UserWarning):
            tensorfs.open(quantized)


class LoaderFolder(Case):
    def test_a_loader_gets_a_private_folder_without_weights(self):
        seen = {}

        class Loader:
            @staticmethod
            def from_pretrained(folder, **kwargs):
                seen.update({file.name: file.read_bytes() for file in Path(folder).iterdir()})
                return Path(folder).parent.stat().st_mode & 0o777, kwargs

        base = TESTDATA / "lora/bases/llama"
        self.assertEqual(self.open(base).from_pretrained(Loader, cls=1), (0o700, {"cls": 1}))
        self.assertEqual(seen["model.safetensors"], b"")
        self.assertEqual(json.loads(seen["config.json"]), json.loads((base / "config.json").read_bytes()))

    def test_a_folder_of_more_files_than_one_listing_has(self):
        model = self.open(self.save({str(i): counting(1) for i in range(1100)}), max_shard_size=4)
        loader = mock.Mock(from_pretrained=lambda folder: len(list(Path(folder).glob("*.safetensors"))))
        self.assertEqual(model.from_pretrained(loader), 1100)

    def test_a_file_that_cannot_be_read_is_not_left_out(self):
        self.save({"a": counting(2)})
        (self.folder / "tokenizer_config.json").symlink_to("missing")
        with warnings.catch_warnings(action="ignore"), self.assertRaisesRegex(tensorfs.Error, "tokenizer_config"):
            self.open(self.folder).from_pretrained(mock.Mock())
