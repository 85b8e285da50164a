"""Takes PyTorch's steps for talweg-bench, which sends a line of JSON and waits for one back."""

from __future__ import annotations

import functools
import gc
import importlib
import itertools
import json
import math
import os
import re
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

# LLVM's and Intel's OpenMP threads spin for 200 ms after their work, and each turn waits for that.
os.environ.setdefault("KMP_BLOCKTIME", "10")

try:
    import torch
except ImportError:
    torch = None

Reply = dict[str, Any]
Step = Callable[[], object]


class Loop(NamedTuple):
    step: Step
    before: Step | None = None  # stands for the backward pass, and is not timed


FORMS = {"fused": {"fused": True}, "foreach": {"foreach": True}, "loop": {"foreach": False}}
TRIAL_ELEMENTS, TRIAL_TENSORS = 2**23, 1024
# Left alone, Inductor computes Adam's bias corrections, two calls of pow, again for every element.
# It also writes scalar code wherever its test library for vector instructions fails to load.
CPU_COMPILER = {
    "realize_opcount_threshold": 1,
    "realize_reads_threshold": 0,
    "cpp.vec_isa_ok": True,
}
SPARSE_ROWS = 1000
SAMPLE = 4096  # elements that go back from each checked tensor
# The rules that torch.optim has under another name. It has the rest under their own, or not at all.
ALIASES: dict[str, tuple[str, dict[str, Any]]] = {
    "nag": ("sgd", {"momentum": 0.9, "nesterov": True}),
    "amsgrad": ("adam", {"amsgrad": True}),
}


def with_recipe(optimizer: torch.optim.Optimizer, params: list[torch.Tensor]) -> Step:
    """Loss scale, clip, update, moving average and zeroing, as PyTorch's manual has them."""
    scaler = torch.amp.GradScaler(params[0].device.type)
    averages = [param.detach().clone() for param in params]
    blend = torch.optim.swa_utils.get_ema_multi_avg_fn(0.999)
    for param in params:
        param.grad = scaler.scale(param.grad)

    def step() -> None:
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(params, 1)
        scaler.step(optimizer)
        scaler.update()
        blend(averages, params, None)
        optimizer.zero_grad(set_to_none=False)

    return step


def with_clipping(optimizer: torch.optim.Optimizer, params: list[torch.Tensor]) -> Step:
    return lambda: (torch.nn.utils.clip_grad_norm_(params, 1), optimizer.step())


def with_new_gradients(step: Step, params: list[torch.Tensor]) -> Loop:
    def backward() -> None:
        for param in params:
            param.grad = param.grad.clone()

    return Loop(step, backward)


def with_sparse_rows(step: Step, params: list[torch.Tensor], checked_steps: int) -> Loop:
    """The steps that are checked name the first rows, and the rest any."""
    (table,), steps = params, itertools.count()
    values, first_rows = table.grad[:SPARSE_ROWS].clone(), torch.arange(SPARSE_ROWS)[None]

    def backward() -> None:
        is_checked = next(steps) < checked_steps
        rows = first_rows if is_checked else torch.randint_like(first_rows, len(table))
        table.grad = torch.sparse_coo_tensor(rows, values, table.shape, check_invariants=False)

    return Loop(step, backward)


def with_scheduler(optimizer: torch.optim.Optimizer, checked_steps: int) -> Loop:
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: 1 if step < checked_steps else step**-0.5
    )
    return Loop(lambda: (optimizer.step(), scheduler.step()))


def sample_of(shapes: list[list[int]]) -> list[list[int]]:
    """The last tensors of a model, enough to rank the forms on a device where a trial is slow."""
    sample, room = [], TRIAL_ELEMENTS
    for rows, *others in reversed(shapes[-TRIAL_TENSORS:]):
        if fitting := min(rows, room // math.prod(others)):
            sample.append([fitting, *others])
            room -= math.prod(sample[-1])
    return sample


def chip_of(name: str) -> str:
    """Without ROCm's features, as in "gfx90a:xnack-", or Mesa's remarks, as in "(radeonsi)"."""
    return re.split(r":| \(", name.removeprefix("Mesa "))[0].strip().lower()


def find_gpu(opencl_name: str) -> torch.device:
    """PyTorch's device for a GPU. AMD's are "cuda" devices, which ROCm's OpenCL names by chip."""
    seen = []
    for kind in ("cuda", "xpu"):
        backend: Any = getattr(torch, kind, None)
        for index in range(backend.device_count() if backend else 0):
            card = backend.get_device_properties(index)
            seen.append(card.name)
            if chip_of(opencl_name) in map(chip_of, (card.name, getattr(card, "gcnArchName", ""))):
                backend.set_device(index)
                return torch.device(kind, index)
    if opencl_name.startswith("Apple") and torch.backends.mps.is_available():
        return torch.device("mps")
    raise LookupError(f"{opencl_name} is not among PyTorch's GPUs: {', '.join(seen) or 'none'}")


class Server:
    """Each public method is a call that the benchmark can make."""

    def start(self, gpu: str | None, weights: list[float], gradients: list[float]) -> Reply:
        if torch is None:
            return {"error": "torch is not installed"}
        self.device = torch.device("cpu") if gpu is None else find_gpu(gpu)
        self.gpu = None if gpu is None else getattr(torch, self.device.type)
        self.numbers = torch.tensor([weights, gradients], device=self.device)
        self.loops: dict[str, Loop] = {}
        gc.freeze()  # so that collecting a model is quick
        return {"version": torch.__version__}

    def open(self, name: str, rule: str, opencl: str, **job: Any) -> Reply:
        rule, options = ALIASES.get(rule, (rule, {}))
        rule = "sparseadam" if (rule, job["loop"]) == ("adam", "rows") else rule
        module = importlib.import_module("talweg.torch") if name == "talweg" else torch.optim
        classes = {key.lower(): cls for key, cls in vars(module).items() if callable(cls)}
        if rule not in classes:
            return {}
        if name == "talweg":
            options = {**options, "device": opencl, "clip_norm": 1 if job["clip"] else None}
            job["clip"] = False
        job["make"] = functools.partial(classes[rule], **options)
        form = self._fastest_form(job) if name == "torch" else ""
        loop, optimizer = self._build(
            FORMS.get("foreach" if name == "compiled" else form, {}), **job
        )
        if name == "compiled":
            torch.compiler.reset()
            settings = CPU_COMPILER if self.device.type == "cpu" else None
            loop = Loop(torch.compile(loop.step, options=settings))
        self._time(loop, job["checked_steps"])
        self.loops[name] = loop

        params = [param for group in optimizer.param_groups for param in group["params"]]
        state = [value for slots in optimizer.state.values() for value in slots.values()]
        # Each parameter has a gradient, and in the recipe an average.
        copies = 1 + (job["loop"] != "rows") + job["recipe"]
        held = params * copies + [value for value in state if torch.is_tensor(value)]
        return {
            "form": form,
            "bytes": sum(tensor.nbytes for tensor in held),
            "first": params[0].flatten()[:SAMPLE].tolist(),
            "last": params[-1].flatten()[:SAMPLE].tolist(),
        }

    def run(self, name: str, steps: int) -> Reply:
        return {"seconds": self._time(self.loops[name], steps)}

    def close(self, name: str) -> Reply:
        del self.loops[name]
        self._free()
        return {}

    def _free(self) -> None:
        gc.collect()
        if self.gpu:
            self.gpu.empty_cache()

    def _time(self, loop: Loop, steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            if loop.before:
                paused = time.perf_counter()
                loop.before()
                start += time.perf_counter() - paused
            loop.step()
        if self.gpu:
            self.gpu.synchronize()
        return time.perf_counter() - start

    def _tensors(
        self, shapes: list[list[int]], dtype: str, channels_last: bool
    ) -> list[torch.Tensor]:
        """Parameters and gradients whose numbers repeat from the first tensor to the last."""
        period = self.numbers.shape[1]
        weights, gradients = self.numbers.to(getattr(torch, dtype)).repeat(1, 2)

        def repeated(numbers: torch.Tensor, first: int, shape: list[int]) -> torch.Tensor:
            count = math.prod(shape)
            once = numbers[first : first + min(count, period)]
            tensor = once.repeat(math.ceil(count / period))[:count].view(shape)
            if channels_last and len(shape) == 4:
                return tensor.to(memory_format=torch.channels_last)
            return tensor

        params, first = [], 0
        for shape in shapes:
            params.append(torch.nn.Parameter(repeated(weights, first, shape)))
            params[-1].grad = repeated(gradients, first, shape)
            first = (first + math.prod(shape)) % period
        return params

    def _build(
        self,
        form: dict[str, bool],
        make: Callable[..., torch.optim.Optimizer],
        shapes: list[list[int]],
        dtype: str,
        clip: bool,
        recipe: bool,
        loop: str,
        checked_steps: int,
    ) -> tuple[Loop, torch.optim.Optimizer]:
        make([torch.zeros(1, 1, device=self.device)], **form)  # fails before the work
        params = self._tensors(shapes, dtype, loop == "channels_last")
        if loop == "scheduled":
            optimizer = make([{"params": param} for param in params], **form)
            return with_scheduler(optimizer, checked_steps), optimizer
        optimizer = make(params, **form)
        step: Step = optimizer.step
        if recipe:
            step = with_recipe(optimizer, params)
        elif clip:
            step = with_clipping(optimizer, params)
        if loop == "rows":
            return with_sparse_rows(step, params, checked_steps), optimizer
        return with_new_gradients(step, params) if loop == "fresh" else Loop(step), optimizer

    def _try_form(self, form: dict[str, bool], job: dict[str, Any]) -> float:
        try:
            loop, _ = self._build(form, **job)
            self._time(loop, 1)
            times = [self._time(loop, 1)]
            while len(times) < 10 and sum(times) < 0.1:
                times.append(self._time(loop, 1))
            return min(times)
        except (TypeError, RuntimeError):  # not for this rule, or not on this device
            return math.inf

    def _fastest_form(self, job: dict[str, Any]) -> str:
        if self.device.type == "cpu":
            job = {**job, "shapes": sample_of(job["shapes"])}
        seconds = {"": math.inf}
        for name, form in FORMS.items():
            seconds[name] = self._try_form(form, job)
            self._free()
        return min(seconds, key=seconds.__getitem__)


def wait_until_idle() -> None:
    """OpenMP's threads spin for a while after their work, and would slow the next contender.

    Telling them not to would slow PyTorch instead.
    """
    for _ in range(200):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.0005:
            return


def main() -> None:
    server = Server()
    with socket.socket(fileno=0).makefile("rw") as channel:
        for line in channel:
            method, arguments = json.loads(line)
            try:
                reply = json.dumps(getattr(server, method)(**arguments), allow_nan=False)
            except Exception as error:  # whatever PyTorch raises, the rest goes on
                reply = json.dumps({"error": f"{type(error).__name__}: {error}".splitlines()[0]})
            wait_until_idle()
            print(reply, file=channel, flush=True)


if __name__ == "__main__":
    main()
