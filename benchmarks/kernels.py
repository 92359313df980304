"""Times the kernels beside torch's formulations of the same work: python benchmarks/kernels.py."""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from auditkit import kernels

Call = Callable[[], Tensor]


@dataclass
class Case:
    name: str
    flops: float  # Of the matrix products that our kernel needs, after its own savings.
    ours: Call
    references: list[Call]
    best_torch: list[Call]


def best_time(call: Call, seconds: float = 0.25) -> float:
    """The fastest of the calls that fit in the time, and of at least two."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left · rightᵀ + bias, as a channels-last convolution, which torch hands to oneDNN."""
    image = left[None, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, right[:, :, None, None], bias)[0, :, 0].T


def matrix_product_rate() -> float:
    left, right = torch.randn(4096, 512), torch.randn(1024, 512)
    calls = [lambda: left @ right.T, lambda: left.numpy() @ right.numpy().T]
    calls.append(partial(product, left, right))
    rate = 2 * left.numel() * len(right) / min(best_time(call, 0.5) for call in calls)
    time.sleep(0.3)  # numpy's threads spin for a while after their work.
    return rate


def distance_case(b: int, c: int, n: int, p: int, backward: bool = False) -> Case:
    patches = torch.rand(b, n, c, requires_grad=backward)
    prototypes = torch.rand(p, c, requires_grad=backward)
    maps = patches.detach().transpose(1, 2)[..., None].contiguous().requires_grad_(backward)
    ones = torch.ones(p, c, 1, 1)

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
        f"min_distances{' + backward' * backward} b={b} c={c} n={n} p={p}",
        2 * b * n * c * p,
        partial(finish, lambda: kernels.min_distances(patches, prototypes)[0]),
        [partial(finish, reference)],
        [partial(finish, partial(expanded, way)) for way in (product, functional.linear)],
    )


def rbf_case(n: int, m: int | None, c: int, columns: bool = False) -> Case:
    points, gamma = torch.randn(n, c), 0.5 / c
    others = points if m is None else torch.randn(m, c)
    point_terms = -gamma * points.square().sum(1, keepdim=True)
    blocks = math.ceil(n * len(others) / 2**21)

    def finish(terms: Iterator[Tensor]) -> Tensor:
        return torch.cat(list(terms)).T if columns else torch.cat([t.sum(1) for t in terms])

    def reference() -> Tensor:
        distances = (torch.cdist(block, others) for block in points.chunk(blocks))
        return finish(torch.exp(-gamma * block.square()) for block in distances)

    def expanded(multiply: Callable[..., Tensor]) -> Tensor:
        """Has the points' norms for free."""
        scaled, other_terms = 2 * gamma * others, -gamma * others.square().sum(1)
        pairs = zip(points.chunk(blocks), point_terms.chunk(blocks), strict=True)
        return finish(multiply(x, scaled, other_terms).add_(terms).exp_() for x, terms in pairs)

    kernel = kernels.rbf_columns if columns else kernels.rbf_sums
    return Case(
        f"{kernel.__name__} n={n} {'symmetric' if m is None else f'm={m}'} c={c}",
        n * c * (n if m is None else 2 * m),
        partial(kernel, points, others, gamma),
        [reference],
        [partial(expanded, way) for way in (product, functional.linear)],
    )


def head_case(n: int, d: int, k: int, m: int) -> Case:
    features, labels = torch.randn(n, d), torch.randint(k, (n,))
    head, vectors = (torch.randn(k, d) / d**0.5).requires_grad_(), torch.randn(m, k, d)
    probabilities = (features @ head.detach().T).softmax(1)

    def loss(head: Tensor) -> Tensor:
        return functional.cross_entropy(features @ head.T, labels)

    def functorch() -> Tensor:
        along = partial(torch.func.jvp, torch.func.grad(loss), (head.detach(),))
        return torch.vmap(lambda vector: along((vector,))[1])(vectors)

    def autograd(batched: bool) -> Tensor:
        (gradient,) = torch.autograd.grad(loss(head), head, create_graph=True)
        times = partial(torch.autograd.grad, gradient, head, retain_graph=True)
        if batched:
            return times(vectors, is_grads_batched=True)[0]
        return torch.stack([times(vector)[0] for vector in vectors])

    def closed_form() -> Tensor:
        weighted = (vectors.view(-1, d) @ features.T).view(m, k, n).mul_(probabilities.T)
        weighted.addcmul_(weighted.sum(1, keepdim=True), probabilities.T, value=-1)
        return weighted @ features / n

    return Case(
        f"head_hvp n={n} d={d} k={k} m={m}",
        4 * n * d * (k - 1) * m,
        partial(kernels.head_hvp, features, probabilities, vectors),
        [functorch, partial(autograd, True), partial(autograd, False)],
        [closed_form],
    )


def cases() -> Iterator[Case]:
    yield distance_case(64, 128, 49, 2048)
    yield distance_case(64, 512, 196, 2048)
    yield distance_case(1, 128, 49, 2048)
    yield distance_case(64, 64, 784, 128)
    yield distance_case(64, 128, 49, 2048, backward=True)
    yield distance_case(23, 200, 121, 730)
    for prototypes in (1, 10, 1000):
        yield distance_case(1, 90, 100_000, prototypes)
    yield rbf_case(7291, None, 256)
    yield rbf_case(20_000, None, 30)
    yield rbf_case(3000, 11_000, 100)
    yield rbf_case(7291, 1, 256, columns=True)
    yield rbf_case(100_000, 1, 30, columns=True)
    yield head_case(20_000, 512, 10, 32)
    yield head_case(20_000, 512, 10, 1)
    yield head_case(200_000, 64, 2, 32)
    yield head_case(7000, 300, 5, 32)
    yield head_case(100_000, 150, 2, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--backend", choices=kernels.available_backends(), default=kernels.backend()
    )
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    options = parser.parse_args()

    torch.manual_seed(0)
    rate = matrix_product_rate()
    print(
        f"{options.backend}, {torch.get_num_threads()} threads, float32, torch {torch.__version__}"
    )
    print(f"Best matrix product: {rate / 1e9:.0f} GFLOP/s\n")
    print("| Case | Ours, ms | Reference, ms | Best torch, ms | Share of that rate |")
    print("|---|--:|--:|--:|--:|")
    with kernels.use_backend(options.backend):
        for case in cases():
            if options.only not in case.name:
                continue
            result, ours = case.ours(), best_time(case.ours)
            cells = [case.name, f"{1e3 * ours:.3g}"]
            for rivals in (case.references, case.best_torch):
                for rival in rivals:
                    assert (rival() - result).abs().max() < 1e-3 * result.abs().max(), case.name
                theirs = min(map(best_time, rivals))
                cells.append(f"{1e3 * theirs:.3g} ({theirs / ours:.1f}×)")
            print("|", " | ".join(cells), f"| {case.flops / ours / rate:.0%} |", flush=True)


if __name__ == "__main__":
    main()
