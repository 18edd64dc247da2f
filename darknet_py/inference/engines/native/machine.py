"""The processors that the kernels are written for, and LLVM's part: IR to machine code, and that into memory."""

import os
import platform
from functools import cache
from typing import Any, NamedTuple

LINE = 16  # floats in a cache line


class Machine(NamedTuple):
    """A level of the x86-64 instruction set. Its code runs on any processor of that level, so a cache can be shared."""

    level: str
    lanes: int  # floats in a vector register
    registers: int
    features: tuple[str, ...]

    def lanes_for(self, channels: int) -> int:
        """The narrowest vector that holds so many channels, or else the widest."""
        return next((lanes for lanes in (4, 8) if channels <= lanes), self.lanes)

    def padded(self, channels: int) -> int:
        """How many channels a kernel writes for so many: it writes whole vectors."""
        return round_up(channels, self.lanes_for(channels))


AVX2 = Machine("x86-64-v3", 8, 16, ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe"))
AVX512 = Machine("x86-64-v4", 16, 32, (*AVX2.features, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"))


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@cache
def usable_machines() -> tuple[Machine, ...]:
    """Those whose code this process can run, best first. ONEDNN_MAX_CPU_ISA=AVX2 rules out AVX-512 here too."""
    if platform.machine() not in ("x86_64", "AMD64") or platform.system() == "Darwin":
        return ()
    from llvmlite import binding

    try:
        binding.check_jit_execution()
    except OSError:  # a security policy forbids making code at run time
        return ()
    present = binding.get_host_cpu_features()
    is_limited = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith("AVX2")
    allowed = (AVX2,) if is_limited else (AVX512, AVX2)
    return tuple(machine for machine in allowed if all(present.get(feature) for feature in machine.features))


def compile_ir(text: str, machine: Machine) -> bytes:
    """Return an object file."""
    from llvmlite import binding

    target = _target(machine)
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.data_layout = str(target.target_data)
        # The kernels are already unrolled and vectorised as they should be. LLVM's usual pipeline takes far longer.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, binding.create_pass_builder(target, binding.create_pipeline_tuning_options(speed_level=2)))
        return bytes(target.emit_object(module))


def link(object_file: bytes, machine: Machine) -> Any:
    """Put an object file into memory. Its functions can be called for as long as the result lives."""
    from llvmlite import binding

    loaded = binding.create_mcjit_compiler(binding.parse_assembly(""), _target(machine))
    loaded.add_object_file(binding.ObjectFileRef.from_data(object_file))
    loaded.finalize_object()
    return loaded


def _target(machine: Machine) -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(machine.level, jit=True)
