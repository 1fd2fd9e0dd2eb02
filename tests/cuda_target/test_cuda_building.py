"""The exported files, through nvcc, CMake and the sanitizers."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from accuracy import assert_accurate
from conditional_circuits import mixed_conditional
from corpus import model_files
from cuda_target import cases
from random_circuits import ALL
from tools import run

import spncompile as spn
from benchmarks import models
from benchmarks.gpu.device import Device
from spncompile.reference.trials import generated_rows
from spncompile.targets.cuda import driver
from spncompile.targets.cuda.driver import has_gpu
from spncompile.targets.cuda.emulated import emulating_compiler
from spncompile.targets.cuda.engine import nvcc

HARNESS = Path(__file__).with_name("harness.cu")
ARCHITECTURES = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (75, 80, 90)]
SANITISED = {
    "lone": (cases.small, cases.QUERIES),
    "team": (cases.every_leaf, ["log_likelihood", "sample", "flows"]),
    "dense": (cases.dense, ["log_likelihood"]),
    "wide": (cases.wide, ["log_likelihood"]),
}


def export(circuit, folder, queries, **options):
    spn.export(circuit, folder, "cuda", queries=queries, label=0 if "predict_proba" in queries else None, **options)


def assert_builds_without_spills(folder, *options):
    command = [
        *nvcc(),
        "-std=c++17",
        *ARCHITECTURES,
        "-Werror=all-warnings",
        "-Xptxas=-v",
        *options,
        "-fatbin",
        "model.cu",
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert set(re.findall(r"for '(sm_\d+)'", done.stderr)) == {"sm_75", "sm_80", "sm_90"}
    assert set(re.findall(r"(\d+) bytes spill", done.stderr)) == {"0"}


@pytest.mark.cuda
@pytest.mark.parametrize("file", model_files(main_only=True))
def test_the_corpus_builds_without_spills(file, tmp_path):
    export(file.load(), tmp_path, ["log_likelihood"])
    assert_builds_without_spills(tmp_path)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("circuit", "queries", "options"),
    [
        (cases.small, cases.QUERIES, []),
        (cases.every_leaf, ["sample"], []),
        (lambda: cases.every_leaf([f for f in ALL if f != "MultivariateGaussian"], 2), ["log_probability"], []),
        (lambda: models.hclt(6, 128, 130), ["log_likelihood", "mpe"], ["-Dmodel_DOUBLE"]),
        (mixed_conditional, ["log_likelihood"], []),
    ],
    ids=["queries", "draws", "masses", "dense", "conditional"],
)
def test_other_queries_build_without_spills(circuit, queries, options, tmp_path):
    export(circuit(), tmp_path, queries)
    assert_builds_without_spills(tmp_path, *options)


@pytest.mark.cuda
def test_cmake_builds_the_example_and_it_needs_a_gpu(tmp_path):
    export(cases.small(), tmp_path, ["log_likelihood"], name="wine")
    run(
        "cmake",
        "-S",
        tmp_path,
        "-B",
        tmp_path / "build",
        "-DCMAKE_CUDA_ARCHITECTURES=75",
        f"-DCMAKE_CUDA_COMPILER={nvcc()[0]}",
    )
    run("cmake", "--build", tmp_path / "build")
    done = subprocess.run([tmp_path / "build/wine_example"], capture_output=True, text=True)
    if has_gpu():
        assert abs(float(done.stdout)) < 1e-4
    else:
        assert done.returncode == 1 and re.match(r"wine: .*CUDA", done.stderr)


@pytest.mark.cuda
def test_the_library_for_python_links_and_reports_a_missing_gpu():
    """Past the check for a GPU, so that the real runtime has to answer."""
    script = """if True:
        import spncompile as spn
        from spncompile.targets.cuda import driver
        driver.architectures = lambda found=driver.has_gpu() and driver.architectures(): found or [90]
        try: print(spn.compile(spn.Bernoulli(0.5, 0), "cuda").log_likelihood([1.0]))
        except spn.DeviceError as error: print(error)
    """
    assert run(sys.executable, "-c", script).startswith("-0.693" if has_gpu() else "CUDA failed with status")


@pytest.mark.cuda
def test_the_example_loads_large_tables_and_refuses_others(tmp_path):
    export(models.hclt(20, 256, 4), tmp_path, ["log_likelihood"], name="int")
    run(*emulating_compiler(), "-Wall", "-Werror", "-Wno-unknown-pragmas", "-c", "int.cu", cwd=tmp_path)
    run("cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-c", "int_example.c", cwd=tmp_path)
    run("c++", "int.o", "int_example.o", "-o", "example", cwd=tmp_path)
    assert abs(float(run(tmp_path / "example", cwd=tmp_path))) < 1e-4
    (tables := tmp_path / "int.tables").write_bytes(b"other" + tables.read_bytes()[5:])
    done = subprocess.run([tmp_path / "example"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "int: invalid argument\n")


@pytest.mark.cuda
def test_two_models_share_a_translation_unit_whatever_their_columns_are_called(tmp_path):
    for name, mean in (("a", 0), ("b", 1)):
        (path := tmp_path / "model.txt").write_text(f"Gaussian(V0|mean={mean};stdev=1)")
        spn.save(spn.load(path), path := tmp_path / "model.spnz")
        export(spn.load(path, features=["*/ #error ??/\n"]), tmp_path, ["log_likelihood"], name=name)
    (tmp_path / "both.cu").write_text("""
        #include "a.cu"
        #include "b.cu"
        int main() {
            a_model *a; b_model *b; float x = 0, out[2];
            if (a_create(&a) || b_create(&b) || a_log_likelihood(a, &x, 1, out) || b_log_likelihood(b, &x, 1, out + 1))
                return 1;
            printf("%.7f %.7f", out[0], out[1]);
        }""")
    run(*emulating_compiler(), "both.cu", "-o", "both", cwd=tmp_path)
    assert_accurate(np.array(run(tmp_path / "both").split(), float), [-0.9189385332, -1.4189385332])


def run_harness(case, folder, compiler, watchers, env=None):
    """Both entry points must give the same bits, for any number of rows, and the reference's likelihoods."""
    make, queries = SANITISED[case]
    export(circuit := make(), folder, queries)
    x = generated_rows(circuit, 1000).astype(np.float32)
    possible = x[spn.reference.log_likelihood(circuit, x) > -1e4]
    (x := np.resize(possible, x.shape) if "flows" in queries else x).tofile(folder / "rows.bin")
    lines = [f"RUN({query}, model_{query.upper()}_RESULTS, {int(query == 'flows')})\n" for query in queries]
    (folder / "queries.h").write_text("".join(lines))
    chunks = f"-Dmodel_CHUNK_BYTES={300 * x[0].nbytes}"
    run(*compiler, chunks, "-I.", HARNESS, "-o", "harness", cwd=folder)
    for watcher in watchers:
        run(*watcher, folder / "harness", *cases.COUNTS, cwd=folder, env=env)

    def results(query, count, way):
        return np.fromfile(folder / f"{query}-{count}-{way}.bin")

    assert_accurate(
        results("log_likelihood", 1000, "host").astype(np.float32), spn.reference.log_likelihood(circuit, x)
    )
    for query in queries:
        for count in cases.COUNTS:
            host, device = (results(query, count, way) for way in ("host", "device"))
            if query == "flows":
                np.testing.assert_allclose(host, device, rtol=1e-6)
                np.testing.assert_allclose(host, spn.reference.flows(circuit, x[:count]), rtol=1e-4, atol=1e-4)
            else:
                np.testing.assert_array_equal(host, device)
                np.testing.assert_array_equal(host, results(query, 1000, "host").reshape(1000, -1)[:count].ravel())


@pytest.mark.cuda
@pytest.mark.parametrize("case", SANITISED)
def test_emulated_under_address_sanitizer(case, tmp_path):
    compiler = [*emulating_compiler(), "-fsanitize=address,alignment,bounds", "-fno-sanitize-recover=all"]
    run_harness(case, tmp_path, compiler, [[]], os.environ | {"ASAN_OPTIONS": "detect_stack_use_after_return=0"})


@pytest.mark.parametrize("case", [pytest.param(case, marks=cases.ON_GPU) for case in SANITISED])
def test_under_compute_sanitizer(case, tmp_path):
    sanitizer = shutil.which("compute-sanitizer") or Path(nvcc()[0]).with_name("compute-sanitizer")
    watchers = [[sanitizer, "--error-exitcode=1", f"--tool={tool}"] for tool in ("memcheck", "racecheck", "synccheck")]
    run_harness(case, tmp_path, [*nvcc(), "-std=c++17", "-arch=native", "-lineinfo"], watchers)


@pytest.mark.cuda
@pytest.mark.parametrize("leaf", ["gaussian", "histogram"])
def test_the_baseline_builds_with_nvcc(leaf, monkeypatch):
    monkeypatch.setattr(driver, "architectures", lambda: [90])
    assert callable(Device("cuda").baseline(models.learnt_tree(8, 2, leaf)))


@pytest.mark.cuda
def test_the_benchmark_can_be_rehearsed():
    printed = run(sys.executable, "-m", "benchmarks.gpu", "--rehearse", "--generated", cwd=Path(__file__).parents[2])
    assert "say nothing about any GPU" in printed and "| 32 states | 40 |" in printed


@pytest.mark.cuda
@pytest.mark.parametrize("barrier", ["__syncthreads();", "__syncwarp();", "cooperative_groups::this_grid().sync();"])
def test_the_emulation_notices_a_missing_barrier(barrier, tmp_path):
    """Only a wide circuit waits for other blocks."""
    remover = f"sed -i 's/{barrier}/;/' model.cu && exec \"$@\""
    with pytest.raises(AssertionError):
        run_harness(
            "wide" if "grid" in barrier else "dense", tmp_path, ["sh", "-c", remover, "-", *emulating_compiler()], [[]]
        )
    assert (tmp_path / "harness").exists()
