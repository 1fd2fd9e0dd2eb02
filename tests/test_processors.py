"""The one LLVM emitter, for processors other than this one."""

import os

import numpy as np
import pytest
from accuracy import assert_matches_reference
from random_circuits import random_circuit, random_rows
from tools import run

import spncompile as spn
from benchmarks import models
from spncompile import verification
from spncompile.targets.cpu import CpuEngine
from spncompile.targets.processor import ENTRY, Processor, host

ARM = Processor("aarch64-unknown-linux-gnu", "generic", "+neon")
CIRCUITS = {
    "tables": lambda: models.learnt_tree(40, 4),
    "dense": lambda: models.hclt(6, 16, 150),
    "gaussian": lambda: models.rat_spn(20, 2, 2, 4),
    "mixed": lambda: random_circuit(np.random.default_rng(2), 7),
}


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86 processor")
@pytest.mark.parametrize("name", CIRCUITS)
def test_the_oldest_x86_processors(name, monkeypatch):
    monkeypatch.setenv("SPNCOMPILE_ISA", "sse2")
    circuit = CIRCUITS[name]()
    model, x = spn.compile(circuit), random_rows(np.random.default_rng(0), circuit, 70)
    assert_matches_reference(model, x)
    assert verification.check(model, "sample", x).passed


def emulated_engine(folder):
    """An engine that runs the NEON code under QEMU. Each buffer is a file, mapped into the program."""
    (folder / "main.c").write_text(f"""
        #include <fcntl.h>
        #include <stdint.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        #include <unistd.h>
        void {ENTRY}(void *frame, void *first, void *second, void *out, int64_t rows);
        int main(int count, char **words) {{
            int64_t frame[64];
            for (int i = 1; i < count; i++) {{
                int file = i > 6 ? open(words[i], O_RDWR) : 0;
                size_t size = i > 6 ? lseek(file, 0, SEEK_END) : 0;
                void *mapped = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
                frame[i] = i > 6 ? (int64_t)mapped : atoll(words[i]);
            }}
            void **matrices = (void **)frame + count - 3;
            {ENTRY}(frame + 2, matrices[0], matrices[1], matrices[2], frame[1]);
        }}""")

    class Emulated(CpuEngine):
        takes_strides = False

        @classmethod
        def machine(cls, precision):
            return ARM.machine(precision)

        def shortcut(self, is_single):
            return None

        def run(self, inputs, out, seed, first_row):
            schedule, program = self.program.schedule, folder / f"{self.program.query.name}-{self.stored.value}"
            if not program.exists():
                (folder / "kernel.o").write_bytes(ARM.object_code(ARM.assembly(self.program, self.stored, 4)))
                run("aarch64-linux-gnu-gcc", "-static", "main.c", "kernel.o", "-o", program, cwd=folder)
            workspace = [np.zeros(16 * count, buffer.type.dtype) for buffer, count in schedule.workspace.items()]
            arrays = [*schedule.tables.values(), *workspace, inputs[0], inputs[-1], out]
            for number, array in enumerate(arrays):
                array.tofile(folder / str(number))
            rows, columns = inputs[0].shape
            head = rows, columns, columns, self._out_stride, seed, first_row
            run("qemu-aarch64", program, *head, *range(len(arrays)), cwd=folder)
            out[...] = np.fromfile(folder / str(len(arrays) - 1), out.dtype).reshape(out.shape)

    return Emulated


@pytest.mark.slow
@pytest.mark.parametrize("name", CIRCUITS)
def test_neon_under_qemu(name, tmp_path):
    circuit = CIRCUITS[name]()
    model = spn.compile(circuit, threads=1)
    model._engine_type = emulated_engine(tmp_path)
    x = random_rows(np.random.default_rng(0), circuit, 70)
    for rows in x, x.astype(np.float32):
        assert_matches_reference(model, rows)
    for query in "mpe", "sample", "moments", "flows":
        assert verification.check(model, query, x).passed
    assert "fmul\tv" in run("aarch64-linux-gnu-objdump", "-d", tmp_path / "kernel.o")


@pytest.mark.parametrize("limit", ["", "avx2", "sse2"])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_tables_of_every_size(limit, precision, monkeypatch):
    """Each processor reads some sizes in registers and gathers from the rest."""
    monkeypatch.delenv("SPNCOMPILE_ISA", raising=False)
    if limit and f"+{limit}" not in host().features.split(","):
        limit = ""  # this processor cannot stand in for that one
    monkeypatch.setenv("SPNCOMPILE_ISA", limit)
    rng, sizes = np.random.default_rng(0), [2, 3, 7, 8, 15, 16, 23, 31, 32, 51, 63, 64, 99, 127, 128, 255, 256]
    circuit = spn.Product(spn.Categorical(rng.dirichlet(np.ones(size)), at) for at, size in enumerate(sizes))
    assert_matches_reference(spn.compile(circuit, precision=precision), rng.integers(sizes, size=(600, len(sizes))))
