"""Times the kernels beside torch: python benchmarks/kernels_speed.py.

Times are in milliseconds, or microseconds on a GPU, with how many times faster we are in brackets.
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain, groupby, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from auditkit import kernels

Call = Callable[[], Tensor]
CUDA_KERNELS = ("min_distances", "rbf_sums", "head_hvp")


@dataclass
class Case:
    name: str
    flops: float  # Of the matrix products that our kernel needs, after its own savings.
    ours: Call
    rivals: dict[str, list[Call]]  # Each column shows the fastest of its calls.


def best_time(call: Call, seconds: float = 0.25) -> tuple[Tensor, float]:
    """The result, and the fastest of the calls that fit in the time, and of at least two."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < seconds:  # The first may load code.
        start = time.perf_counter()
        result = call()
        if result.is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return result, min(times)


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left · rightᵀ + bias, as a channels-last convolution, which torch hands to oneDNN."""
    image = left[None, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, right[:, :, None, None], bias)[0, :, 0].T


WAYS = (functional.linear, product)


def matrix_product_rate(dtype: torch.dtype) -> float:
    left, right = torch.randn(4096, 512, dtype=dtype), torch.randn(1024, 512, dtype=dtype)
    calls = [
        lambda: left @ right.T,
        lambda: product(left, right),
        lambda: torch.from_numpy(left.numpy() @ right.numpy().T),
    ]
    rate = 2 * left.numel() * len(right) / min(best_time(call, 0.4)[1] for call in calls)
    time.sleep(0.3)  # numpy's threads spin for a while after their work.
    return rate


def distance_case(
    b: int, c: int, n: int, p: int, backward: bool = False, wide: bool = False
) -> Case:
    dtype = torch.float64 if wide else torch.float32
    patches = torch.rand(b, n, c, dtype=dtype, requires_grad=backward)
    prototypes = torch.rand(p, c, dtype=dtype, requires_grad=backward)
    maps = patches.detach().transpose(1, 2)[..., None].contiguous().requires_grad_(backward)
    ones = torch.ones(p, c, 1, 1, dtype=dtype)

    def reference() -> Tensor:
        """ProtoPNet's: two convolutions, then pooling."""
        cross = functional.conv2d(maps, prototypes[:, :, None, None])
        norms = prototypes.square().sum(1)[:, None, None]
        distances = functional.relu(functional.conv2d(maps**2, ones) - 2 * cross + norms)
        return -functional.max_pool2d(-distances, (n, 1))[:, :, 0, 0]

    def expanded(multiply: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Gives no winners, which would cost torch more."""
        scores = multiply(patches.view(-1, c), -2 * prototypes).view(b, n, p)
        scores += torch.linalg.vector_norm(patches, dim=2, keepdim=True).square()
        least = scores.min(1).values if backward else scores.amin(1)
        return least + prototypes.square().sum(1)

    def finish(forward: Call) -> Tensor:
        least = forward()
        if backward:
            torch.autograd.grad(least.sum(), (patches, maps, prototypes), allow_unused=True)
        return least

    return Case(
        f"min_distances{' + backward' * backward} b={b} c={c} n={n} p={p}{' float64' * wide}",
        2 * b * n * c * p,
        partial(finish, lambda: kernels.min_distances(patches, prototypes)[0]),
        {
            "Reference": [partial(finish, reference)],
            "Best torch": [partial(finish, partial(expanded, way)) for way in WAYS],
        },
    )


def rbf_case(n: int, m: int | None, c: int, columns: bool = False, wide: bool = False) -> Case:
    points, gamma = torch.randn(n, c, dtype=torch.float64 if wide else torch.float32), 0.5 / c
    others = points if m is None else torch.randn(m, c, dtype=points.dtype)
    point_terms = -gamma * points.square().sum(1, keepdim=True)
    # A GPU gains either from blocks that fit its cache, or from few launches.
    sizes = (2**21,) if points.is_cpu else (2**23, 2**29)
    cuts = [math.ceil(n * len(others) / size) for size in sizes]

    def finish(terms: Iterator[Tensor]) -> Tensor:
        return torch.cat(list(terms)).T if columns else torch.cat([t.sum(1) for t in terms])

    def reference(blocks: int) -> Tensor:
        distances = (torch.cdist(block, others) for block in points.chunk(blocks))
        return finish(torch.exp(-gamma * block.square()) for block in distances)

    def expanded(multiply: Callable[..., Tensor], blocks: int) -> Tensor:
        """Has the points' norms for free."""
        scaled, other_terms = 2 * gamma * others, -gamma * others.square().sum(1)
        pairs = zip(points.chunk(blocks), point_terms.chunk(blocks), strict=True)
        return finish(multiply(x, scaled, other_terms).add_(terms).exp_() for x, terms in pairs)

    kernel = kernels.rbf_columns if columns else kernels.rbf_sums
    against = "symmetric" if m is None else f"m={m}"
    return Case(
        f"{kernel.__name__} n={n} {against} c={c}{' float64' * wide}",
        n * c * (n if m is None else 2 * m),
        partial(kernel, points, others, gamma),
        {
            "Reference": [partial(reference, blocks) for blocks in cuts],
            "Best torch": [partial(expanded, way, blocks) for way in WAYS for blocks in cuts],
        },
    )


def curvature_case(
    n: int, widths: tuple[int, ...], m: int, gauss_newton: bool = False, wide: bool = False
) -> Case:
    """A linear head without a bias if there are two widths, and otherwise a ReLU network."""
    is_head, dtype = len(widths) == 2, torch.float64 if wide else torch.float32
    linears = [nn.Linear(*pair, bias=not is_head, dtype=dtype) for pair in pairwise(widths)]
    network = nn.Sequential(*[part for layer in linears for part in (layer, nn.ReLU())][:-1])
    inputs, labels = torch.randn(n, widths[0], dtype=dtype), torch.randint(widths[-1], (n,))
    state, parameters = dict(network.named_parameters()), list(network.parameters())
    point = tuple(parameter.detach() for parameter in parameters)
    vectors = [torch.randn(m, *parameter.shape, dtype=dtype) for parameter in parameters]
    probabilities = network(inputs).detach().softmax(1)

    def ours() -> Tensor:
        if is_head:
            return kernels.head_hvp(inputs, probabilities, vectors[0])
        if gauss_newton:
            return kernels.network_gnvp(network(inputs), parameters, vectors)[0]
        return kernels.network_hvp(network(inputs), labels, parameters, vectors)[0]

    def forward(values: tuple[Tensor, ...]) -> Tensor:
        return torch.func.functional_call(network, dict(zip(state, values, strict=True)), inputs)

    def curve(changes: Tensor, p: Tensor = probabilities) -> Tensor:
        weighted = changes * p
        return weighted.addcmul(weighted.sum(-1, keepdim=True), p, value=-1) / n

    def functorch() -> Tensor:
        gradient = torch.func.grad(lambda values: functional.cross_entropy(forward(values), labels))
        along = partial(torch.func.jvp, forward if gauss_newton else gradient, (point,))
        changes = torch.vmap(lambda *vector: along((vector,))[1])(*vectors)
        if gauss_newton:
            return torch.vmap(torch.func.vjp(forward, point)[1])(curve(changes))[0][0]
        return changes[0]

    def autograd(batched: bool) -> Tensor:
        logits = network(inputs)
        upstream = torch.zeros_like(logits, requires_grad=True) if gauss_newton else None
        top = logits if gauss_newton else functional.cross_entropy(logits, labels)
        gradients = torch.autograd.grad(top, parameters, upstream, create_graph=True)
        back = partial(torch.autograd.grad, retain_graph=True, is_grads_batched=batched)

        def times(*vector: Tensor) -> Tensor:
            if gauss_newton:
                return back(logits, parameters, curve(back(gradients, upstream, vector)[0]))[0]
            return back(gradients, parameters, vector)[0]

        return times(*vectors) if batched else torch.stack(list(map(times, *vectors)))

    def operator() -> Call:
        import curvlinops

        kind = curvlinops.GGNLinearOperator if gauss_newton else curvlinops.HessianLinearOperator
        arguments = network, nn.CrossEntropyLoss(), parameters, [(inputs, labels)]
        matrix = kind(*arguments, check_deterministic=False)
        columns = [vector.movedim(0, -1) for vector in vectors]
        return lambda: (matrix @ columns)[0].movedim(-1, 0)

    def closed_head() -> Tensor:
        weighted = (vectors[0].flatten(0, 1) @ inputs.T).view(m, -1, n).mul_(probabilities.T)
        weighted.addcmul_(weighted.sum(1, keepdim=True), probabilities.T, value=-1)
        return weighted @ inputs / n

    @torch.no_grad()
    def closed_form(multiply: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """All vectors at once, with changes laid out as [cases, vectors, width]."""

        def times(changes: Tensor, matrix: Tensor) -> Tensor:
            return multiply(changes.flatten(0, 1), matrix).reshape(n, m, -1)

        values, changes, kept = inputs, None, []
        for at, layer in enumerate(linears):
            vector = vectors[2 * at]
            kept.append((layer.weight, vector, values, changes))
            own = multiply(values, vector.flatten(0, 1)).reshape(n, m, -1)
            own = own if is_head else own.add_(vectors[2 * at + 1])
            changes = own if changes is None else own.add_(times(changes, layer.weight))
            if layer is not linears[-1]:
                values = layer(values).relu_()
                changes *= values.sign()[:, None]
        pulls, products = curve(changes, probabilities[:, None]), []
        gradients = (probabilities - functional.one_hot(labels, widths[-1])) / n
        for weight, vector, values, changes in reversed(kept):
            products += [pulls.sum(0), multiply(pulls.flatten(1).T, values.T).reshape(vector.shape)]
            if changes is not None:
                pulls = times(pulls, weight.T)
                if not gauss_newton:
                    products[-1] += torch.einsum("no,nmi->moi", gradients, changes)
                    pulls += multiply(gradients, vector.mT.flatten(0, 1)).reshape(n, m, -1)
                    gradients = gradients @ weight * values.sign()
                pulls *= values.sign()[:, None]
        return products[-1]

    first, *upper = (fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    size = first - is_head * widths[0] + (2 if gauss_newton else 3) * sum(upper)
    kernel = "head_hvp" if is_head else "network_gnvp" if gauss_newton else "network_hvp"
    ways = WAYS[:1] if wide else WAYS  # oneDNN has no float64.
    return Case(
        f"{kernel} n={n} {'-'.join(map(str, widths))} m={m}{' float64' * wide}",
        4 * n * m * size,
        ours,
        {
            "torch.func": [functorch],
            "Autograd": [partial(autograd, True), partial(autograd, False)],
            "curvlinops": [operator()] if find_spec("curvlinops") else [],
            "Closed form": [partial(closed_form, way) for way in ways] + [closed_head] * is_head,
        },
    )


def cases() -> Iterator[Case]:
    yield distance_case(64, 128, 49, 2048)
    yield distance_case(64, 512, 196, 2048)
    yield distance_case(1, 128, 49, 2048)
    yield distance_case(64, 64, 784, 128)
    yield distance_case(64, 128, 49, 2048, backward=True)
    yield distance_case(23, 200, 121, 730)
    yield distance_case(40, 256, 64, 1000)
    for prototypes in (1, 10, 1000):
        yield distance_case(1, 90, 100_000, prototypes)
    yield rbf_case(7291, None, 256)
    yield rbf_case(20_000, None, 30)
    yield rbf_case(3000, 11_000, 100)
    yield rbf_case(7291, 1, 256, columns=True)
    yield rbf_case(100_000, 1, 30, columns=True)
    yield curvature_case(20_000, (512, 10), 32)
    yield curvature_case(20_000, (512, 10), 32, wide=True)
    yield curvature_case(20_000, (512, 10), 1)
    yield curvature_case(200_000, (64, 2), 32)
    yield curvature_case(7000, (300, 5), 32)
    yield curvature_case(100_000, (150, 2), 1)
    yield curvature_case(5000, (784, 128, 64, 10), 32)
    yield curvature_case(5000, (784, 128, 64, 10), 32, gauss_newton=True)
    yield curvature_case(5000, (784, 128, 64, 10), 32, wide=True)
    yield curvature_case(5000, (784, 128, 64, 10), 1)
    yield curvature_case(9000, (57, 100, 50, 2), 16)
    yield curvature_case(9000, (57, 100, 50, 2), 16, gauss_newton=True, wide=True)


def larger_cases() -> Iterator[Case]:
    """For a GPU. The CUDA kernels were not tuned on these."""
    yield distance_case(256, 128, 196, 2000)
    yield distance_case(16, 768, 577, 1000)
    yield distance_case(1, 384, 200_000, 1000)
    yield distance_case(1, 50, 300_000, 500, wide=True)
    yield rbf_case(30_000, None, 100)
    yield rbf_case(5000, 40_000, 768)
    yield rbf_case(15_000, None, 50, wide=True)
    yield curvature_case(50_000, (2048, 100), 8)
    yield curvature_case(100_000, (768, 20), 16)
    yield curvature_case(300_000, (40, 4), 50, wide=True)


def compare(case: Case, rates: dict[torch.dtype, float]) -> list[str]:
    result, ours = best_time(case.ours)
    cells = [case.name, f"{1e3 * ours:.3g}"]
    for rivals in case.rivals.values():
        timed = [best_time(rival, 0.15) for rival in rivals]
        for theirs, _ in timed:
            assert (theirs - result).abs().max() < 1e-3 * result.abs().max(), case.name
        least = min((seconds for _, seconds in timed), default=None)
        cells.append(f"{1e3 * least:.3g} ({least / ours:.1f}×)" if least else "not installed")
    return [*cells, f"{case.flops / ours / rates[result.dtype]:.0%}"]


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def compare_on_gpu(case: Case) -> list[str]:
    """Errors are from the float64 twin, as a share of the result's largest entry."""
    with kernels.use_backend("torch"):
        exact = case.ours().detach()

    def fastest(calls: list[Call]) -> tuple[float, str]:
        call = min(calls, key=lambda call: best_time(call, 0.01)[1])
        result, seconds = best_time(call, 0.1)
        error = float((result.detach() - exact).abs().max() / exact.abs().max())
        assert error < 1e-2, case.name
        return seconds, f"{error:.0e}"

    ours, error = fastest([case.ours])
    times, errors = [f"{1e6 * ours:,.0f}"], [error]
    for tf32 in (False, True):
        allow_tf32(tf32)
        seconds, error = fastest([call for calls in case.rivals.values() for call in calls])
        times.append(f"{1e6 * seconds:,.0f} ({seconds / ours:.1f}×)")
        errors.append(error)
    allow_tf32(False)
    return [case.name, *times, ", ".join(errors)]


def print_gpu_table(chosen: Iterator[Case], device: str) -> None:
    print(torch.cuda.get_device_name(device))
    print("\n| Case | Ours | Best torch | With TF32 | Errors of the three |\n|---|--:|--:|--:|--:|")
    allow_tf32(False)
    while True:
        with torch.device(device):  # It slows every torch call, so it ends before the timing.
            case = next(chosen, None)
        if case is None:
            return
        if case.name.startswith(CUDA_KERNELS):
            print("|", " | ".join(compare_on_gpu(case)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--backend", choices=kernels.available_backends(), default=kernels.backend()
    )
    parser.add_argument("--device", default="cpu", help="such as cuda")
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    options = parser.parse_args()

    torch.manual_seed(0)
    every = cases() if options.device == "cpu" else chain(cases(), larger_cases())
    chosen = (case for case in every if options.only in case.name)
    with kernels.use_backend(options.backend):
        backend, threads = kernels.backend(options.device), torch.get_num_threads()
        print(f"{backend}, {threads} threads, torch {torch.__version__}")
        if options.device != "cpu":
            print_gpu_table(chosen, options.device)
            return
        rates = {dtype: matrix_product_rate(dtype) for dtype in (torch.float32, torch.float64)}
        for dtype, rate in rates.items():
            print(f"Best matrix product in {dtype}: {rate / 1e9:.0f} GFLOP/s")
        for rivals, table in groupby(chosen, lambda case: list(case.rivals)):
            print("\n| Case | Ours |", " | ".join(rivals), "| Share of that rate |")
            print("|---|" + "--:|" * (len(rivals) + 2))
            for case in table:
                print("|", " | ".join(compare(case, rates)), "|", flush=True)


if __name__ == "__main__":
    main()
