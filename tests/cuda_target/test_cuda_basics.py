"""What needs no nvcc and little time."""

import itertools
import re

import numpy as np
import pytest
from accuracy import assert_accurate
from click.testing import CliRunner
from cuda_target import cases

import spncompile as spn
from benchmarks import models
from spncompile import layers
from spncompile.cli import main
from spncompile.device_rows import LEGACY_STREAM, DeviceRows
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Dataflow, Fill, Setting
from spncompile.lowering.scaled_ops import Add
from spncompile.targets.cuda import driver, engine
from spncompile.targets.cuda.emulated import EmulatedArray
from spncompile.targets.cuda.kernels import MACHINE


@pytest.fixture(scope="module")
def model():
    return spn.compile(cases.small(), "cuda-emulated")


@pytest.fixture
def x():
    return spn.reference.sample(cases.small(), 70, seed=0).astype(np.float32)


def test_the_command_writes_four_files(tmp_path):
    spn.save(cases.small(), tmp_path / "wine.spnz")
    result = CliRunner().invoke(main, ["compile", f"{tmp_path}/wine.spnz", "--target", "cuda", "-o", f"{tmp_path}/out"])
    assert result.exit_code == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "wine.h",
        "wine.cu",
        "wine_example.c",
        "CMakeLists.txt",
    }
    assert set(re.findall(r"#include <(.*)>", (tmp_path / "out/wine.cu").read_text())) == {
        *("cooperative_groups.h", "cuda_runtime.h", "math.h", "stdlib.h", "string.h")
    }


@pytest.mark.parametrize("options", [{"name": "cuda_runtime"}, {"name": "2-a"}, {"queries": ["entropy"]}])
def test_an_impossible_export_is_refused(options, tmp_path):
    with pytest.raises(spn.InputError):
        spn.export(spn.Bernoulli(0.5, 0), tmp_path, "cuda", **options)
    assert not list(tmp_path.iterdir())


def test_the_compiler_chooses_the_schedule():
    assert cases.kernel_of(cases.small()).warps == 1
    assert cases.kernel_of(cases.every_leaf()).warps > 1
    assert cases.kernel_of(cases.dense()).can_be_on_chip
    assert cases.kernel_of(cases.wide()).spread > 1


def test_code_does_not_grow_with_the_circuit():
    few, many = (cases.kernel_of(models.hclt(variables, 48, 4)).definitions for variables in (20, 120))
    assert len("".join(many)) < 1.3 * len("".join(few))


def test_levels_keep_dependences_and_stay_near_the_depth_first_order():
    flow = Dataflow(Setting(Type.F32, Type.F32, MACHINE))
    total = flow.constant(0.0)
    for _ in range(2000):
        (total,) = flow.add(Add(), [Type.F32], [total, *flow.add(Fill(Type.F32), [Type.F32], (), [1.0])], (), 2)
    order, needs = list(range(len(flow.tasks))), [[flow.producers[s] for s in task.inputs] for task in flow.tasks]
    levels = layers.layered(flow, order, needs, [int(task.arity > 0) for task in flow.tasks], row_bytes=8)
    level_of = {number: at for at, level in enumerate(levels) for number in itertools.chain(*level)}
    assert sorted(level_of) == order
    assert all(
        0 < level_of[number] - level_of[earlier] <= layers.CHIP_WINDOW for number in order for earlier in needs[number]
    )


def test_no_gpu_is_an_error_and_verify_says_where_it_ran(tmp_path):
    spn.save(spn.Bernoulli(0.3, 0), path := tmp_path / "coin.spnz")
    (data := tmp_path / "rows.csv").write_text("1\n0\n")
    ran, verified = (CliRunner().invoke(main, [c, str(path), str(data), "--target", "cuda"]) for c in ("run", "verify"))
    assert verified.exit_code == 0
    if driver.has_gpu():
        assert ran.exit_code == 0 and "float32, run on a GPU" in verified.output
    else:
        assert ran.exit_code == 2 and "needs an NVIDIA GPU" in ran.output
        assert "emulated on the CPU" in verified.output and "speed" not in verified.output


def test_no_nvcc(monkeypatch):
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    with pytest.raises(spn.ToolchainError, match="'no-such-nvcc' was not found: install the CUDA toolkit"):
        engine.nvcc()


def test_a_model_survives_a_lack_of_memory(model, x, monkeypatch):
    expected = model.log_likelihood(x)
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_ON_CPU_MEMORY_BYTES", "100")
        with pytest.raises(spn.DeviceError, match="not enough memory on the GPU"):
            spn.compile(cases.small(), "cuda-emulated").log_likelihood(x)
        with pytest.raises(spn.DeviceError, match="not enough memory on the GPU"):
            model.log_likelihood(np.tile(x, (100, 1)))
    np.testing.assert_array_equal(model.log_likelihood(x), expected)


def test_rows_on_the_device_are_read_in_place(model, x):
    expected = spn.reference.log_likelihood(model.circuit, x)
    on_device = np.hstack([x, x]).view(EmulatedArray)[:, :3]
    for index in (slice(None), slice(None, None, -2), slice(0), 5):
        got = model.log_likelihood(on_device[index])
        assert isinstance(got, EmulatedArray) or index == 5
        assert np.shape(got) == expected[index].shape
        assert_accurate(got, expected[index])


def test_rows_on_the_device_that_would_need_a_copy_are_refused(model, x):
    for rows, why in (
        (np.asfortranarray(x), "contiguous"),
        (np.zeros_like(x, np.float16), "float16"),
        (x[:, :2], "2 columns"),
    ):
        with pytest.raises(spn.InputError, match=why):
            model.log_likelihood(rows.view(EmulatedArray))


@pytest.mark.parametrize(
    ("given", "used"), [({}, LEGACY_STREAM), ({"stream": None}, LEGACY_STREAM), ({"stream": 2}, 2)]
)
def test_the_stream_is_the_producers(given, used):
    class Producer:
        __cuda_array_interface__ = {"shape": (4, 3), "typestr": "<f4", "data": (256, False), "version": 3} | given

    rows = DeviceRows.of(Producer())
    assert (rows.address, rows.stride, rows.stream) == (256, 3, used)
