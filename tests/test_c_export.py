"""The exported C, as a firmware engineer meets it."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from accuracy import assert_accurate
from random_circuits import ALL, random_circuit, random_leaf, random_rows
from tools import run

import spncompile as spn
from spncompile import support
from spncompile.program import Source

STRICT = "-std=c99 -O2 -Wall -Wextra -pedantic -Werror -Wconversion -Wdouble-promotion -Wshadow".split()  # noqa: SIM905
WINE = Path(__file__).parents[1] / "examples" / "wine.json"
EVERY_QUERY = [query for query in support.NEEDS if query != "entropy"]


def every_leaf(but=()):
    """A mixture in which each family has a variable, or two; the last column is a label."""
    rng, families = np.random.default_rng(0), [name for name in ALL if name not in but]

    def component(label):
        scopes = [
            [2 * at, 2 * at + 1] if name in ("ChowLiuTree", "MultivariateGaussian") else 2 * at
            for at, name in enumerate(families)
        ]
        leaves = [random_leaf(rng, name, scope, proper=True) for name, scope in zip(families, scopes, strict=True)]
        return spn.Product([*leaves, spn.Indicator(label, 2 * len(families))])

    return (0.3 * component(0) + 0.7 * component(1)).circuit


def sharp():
    return spn.Product([spn.Gaussian(1000000.1234, 0.01, 0), spn.Poisson(1e4, 1), spn.Gaussian(0, 1e-8, 2)])


def export_everything(folder, **options):
    circuit = every_leaf(but=["MultivariateGaussian"])
    spn.export(circuit, folder, name="m", queries=EVERY_QUERY, label=circuit.variables - 1, **options)
    return circuit


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("options", [{}, {"precision": "float64"}, {"changeable": True}], ids=str)
def test_every_query_builds_without_a_warning(tmp_path, compiler, options):
    export_everything(tmp_path, **options)
    run(compiler, *STRICT, "-Dm_DOUBLE", "-c", "m.c", cwd=tmp_path)
    for architecture in [], *([["-mavx2", "-mfma"], ["-march=skylake-avx512"]] * (os.uname().machine == "x86_64")):
        run(compiler, *STRICT, "-Dm_DOUBLE", "-Dm_BATCH", *architecture, "-fsyntax-only", "m.c", cwd=tmp_path)
    assert (tmp_path / "m.o").stat().st_size


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("seed", range(6))
def test_odd_circuits_build_without_a_warning(tmp_path, compiler, seed):
    leaves = [spn.Indicator(1, 0), spn.Bernoulli(0.5, 0), sharp()]
    circuit = leaves[seed] if seed < 3 else random_circuit(np.random.default_rng(seed), 4, selective=True)
    spn.export(
        circuit, tmp_path, name="m", queries=["log_likelihood", "sample", "flows", "entropy"], changeable=seed % 2 == 1
    )
    for macros in [], ["-Dm_DOUBLE"], ["-Dm_BATCH"]:
        assert not run(compiler, *STRICT, "-O0", *macros, "-S", "-o", os.devnull, "m.c", cwd=tmp_path)


def test_it_needs_no_library_and_has_no_mutable_globals(tmp_path):
    export_everything(tmp_path)
    run("gcc", *STRICT, "-ffreestanding", "-fno-stack-protector", "-fno-pic", "-Dm_DOUBLE", "-c", "m.c", cwd=tmp_path)
    symbols = [line.split()[-2:] for line in run("nm", "m.o", cwd=tmp_path).splitlines()]
    assert {kind for kind, _ in symbols} <= {"T", "t", "r"}
    assert all(name.startswith("m_") for kind, name in symbols if kind == "T")


@pytest.mark.slow
@pytest.mark.parametrize("circuit", [every_leaf(), sharp(), spn.load(WINE)], ids=["every leaf", "sharp", "wine"])
@pytest.mark.parametrize("level", ["-O2", "-Os"])
def test_firmware_carries_no_double_arithmetic(tmp_path, circuit, level):
    spn.export(
        circuit, tmp_path, name="m", queries=["log_likelihood", "log_conditional", "mpe", "sample", "moments", "flows"]
    )
    processor = "-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"
    run("arm-none-eabi-gcc", *STRICT, level, *processor, "-ffreestanding", "-c", "m.c", cwd=tmp_path)
    assert run("arm-none-eabi-nm", "-u", "m.o", cwd=tmp_path) == ""


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("language", ["c", "c++"])
def test_two_models_share_a_program(tmp_path, language, together):
    spn.export(spn.Gaussian(0, 1, 0), tmp_path, name="int")
    spn.export(spn.Gaussian(1, 1, 0), tmp_path, name="other")
    suffix, macros = "c" if together else "h", ["-Dint_BATCH", "-Dother_BATCH"]
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "int.{suffix}"
        #include "other.{suffix}"
        int main(void) {{
            static int_workspace first;
            static other_workspace second;
            float x[int_VARIABLES] = {{0}};
            printf("%f %f", int_log_likelihood(x, &first), other_log_likelihood(x, &second));
        }}""")
    objects = [] if together else ["int.o", "other.o"]
    run("gcc", *macros, "-c", "int.c", "other.c", cwd=tmp_path)
    run("gcc", "-Wall", "-Werror", *macros, *objects, "-x", language, "main.c", "-o", "main", cwd=tmp_path)
    assert_accurate(np.array(run(tmp_path / "main").split(), float), [-0.9189385332, -1.4189385332])


def score_with(tmp_path, circuit, x, compiler, flags, runner=()):
    """The results of a program that calls the four entry points, on arrays of exactly the documented sizes."""
    spn.export(circuit, tmp_path, name="m")
    x.astype("<f8").tofile(tmp_path / "rows")
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include "m.h"
        enum {{ ROWS = {len(x)}, CELLS = ROWS * m_VARIABLES }};
        static double wide[CELLS];
        static float narrow[CELLS], first[ROWS], second[ROWS];
        static m_batch_workspace batch;
        static m_double_batch_workspace double_batch;
        int main(void) {{
            m_workspace work;
            m_double_workspace double_work;
            if (fread(wide, sizeof wide, 1, fopen("rows", "rb")) != 1) return 1;
            for (int i = 0; i < CELLS; i++) narrow[i] = (float)wide[i];
            m_log_likelihood_batch(narrow, ROWS, first, &batch);
            m_log_likelihood_double_batch(wide, ROWS, second, &double_batch);
            for (int r = 0; r < ROWS; r++)
                printf("%a %a %a %a\\n", first[r], m_log_likelihood(narrow + r * m_VARIABLES, &work), second[r],
                       m_log_likelihood_double(wide + r * m_VARIABLES, &double_work));
        }}""")
    run(compiler, "-Dm_BATCH", "-Dm_DOUBLE", *flags, "main.c", "m.c", "-o", "main", cwd=tmp_path)
    lines = run(
        *runner, tmp_path / "main", cwd=tmp_path, env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    ).splitlines()
    return np.array([list(map(float.fromhex, line.split())) for line in lines], np.float32).T


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "flags", "runner"),
    [
        ("gcc", "-O1 -march=native -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all", ()),
        ("clang", "-O3 -march=native", ()),
        ("gcc", "-O3 -march=native -ffp-contract=fast", ()),
        ("gcc", "-O2", ()),
        ("gcc", "-O2 -U__SSE2__", ()),
        ("aarch64-linux-gnu-gcc", "-O2 -static", ["qemu-aarch64"]),
    ],
    ids=["sanitised", "clang", "contracted", "128-bit", "plain C99", "NEON under QEMU"],
)
def test_every_entry_point_under_other_compilers(tmp_path, compiler, flags, runner):
    circuit = every_leaf()
    x = random_rows(np.random.default_rng(0), circuit, 67)
    results = score_with(tmp_path, circuit, x, compiler, flags.split(), runner)
    assert_accurate(results[:2], spn.reference.log_likelihood(circuit, x.astype(np.float32)))
    assert_accurate(results[2:], spn.reference.log_likelihood(circuit, x))


@pytest.mark.parametrize(
    "leaves",
    [
        [spn.Gaussian(1e5, 1e-3, 0), spn.Gaussian(2e5, 1e-3, 0), spn.Gaussian(0.003, 1e-3, 0)],
        [spn.Histogram([0.7, 1, 2], [3, 0.1], [0.7, 1.5], scope=0), spn.Uniform(0, 1, 0)],
    ],
    ids=["means of all sizes", "a mode on an edge"],
)
def test_values_in_float(leaves):
    circuit = sum(leaf * spn.Indicator(at, 1) for at, leaf in enumerate(leaves))
    x = np.float32([[np.nan, at] for at in range(len(leaves))])
    assert spn.verify(circuit, x, "c", queries=["mpe", "moments", "sample"])
    completed = spn.Model(Source.of(circuit, "float32", True, False), "c", 1, {}, widens_values=False).mpe(x)
    assert completed.dtype == np.float32
    assert np.isfinite(spn.reference.log_likelihood(circuit, completed)).all()


def test_fast_math_is_refused(tmp_path):
    spn.export(spn.Bernoulli(0.5, 0), tmp_path)
    done = subprocess.run(["cc", "-ffast-math", "-c", "model.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert "without -ffast-math" in done.stderr


def test_the_output_is_the_same_byte_for_byte(tmp_path):
    for seed in "12":
        arguments = "compile", WINE, "-o", tmp_path / seed, "--query", "sample", "--query", "posteriors"
        run(sys.executable, "-m", "spncompile", *arguments, env=os.environ | {"PYTHONHASHSEED": seed})
    for name in "wine.c", "wine.h":
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def test_exported_parameters_load_into_a_built_program(tmp_path):
    def mixture(first):
        return first * spn.Bernoulli(0.2, 0) * spn.Gaussian(0, 1, 1) + (1 - first) * spn.Bernoulli(
            0.6, 0
        ) * spn.Gaussian(first, 2, 1)

    spn.export(mixture(0.25), tmp_path, name="m", changeable=True)
    spn.export(mixture(1e-40), tmp_path / "new", name="m", changeable=True)
    spn.export(spn.Gaussian(0, 1, 0), tmp_path / "other", name="m", changeable=True)
    assert (tmp_path / "other/m.parameters").read_bytes()[:8] != (tmp_path / "m.parameters").read_bytes()[:8]
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "m.h"
        int main(void) {
            static m_parameters loaded;
            m_workspace work;
            float x[] = {1, 2};
            if (!fread(&loaded, 1, sizeof loaded, fopen("new/m.parameters", "rb"))) return 1;
            if (loaded.layout != m_initial_parameters.layout) return 2;
            printf("%f %f", m_log_likelihood(&m_initial_parameters, x, &work), m_log_likelihood(&loaded, x, &work));
        }""")
    run("cc", "main.c", "m.c", "-o", "main", cwd=tmp_path)
    expected = [spn.reference.log_likelihood(mixture(first), [1, 2]) for first in (0.25, 1e-40)]
    assert_accurate(np.array(run(tmp_path / "main", cwd=tmp_path).split(), float), expected)


def test_feature_names_stay_text(tmp_path):
    names = ("*/ int broken; /*", "line\nbreak \\", "??/", "größe")
    circuit = replace(spn.Product(spn.Bernoulli(0.5, i) for i in range(4)).circuit, features=names)
    spn.export(circuit, tmp_path)
    assert "broken" not in run("cc", *STRICT, "-E", "model.c", cwd=tmp_path)
    assert (tmp_path / "model.h").read_bytes().isascii()


@pytest.mark.parametrize("name", ["2-a", "", "_reserved", "../up", "größe", "a b", "stdint", "x\n", None])
def test_an_unusable_name_is_refused_before_anything_is_written(tmp_path, name):
    with pytest.raises(spn.InputError, match="name"):
        spn.export(spn.Bernoulli(0.5, 0), tmp_path / "out", name=name)
    assert not list(tmp_path.iterdir())
