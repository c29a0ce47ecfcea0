"""torch.compile, torch.export and the operator that their graphs hold."""

import io

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor import config as inductor
from torch.autograd import grad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import warpfold as wf
import warpfold.torch
from tests.torch_cases import CASES, MATRICES, case, loss, needs_gpu, noise, on_each_device, warp


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with inductor.patch({"cpp.vec_isa_ok": False}):  # finding out takes half a minute
        yield


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def assert_same_training(function, twin, *inputs):
    results = function(*inputs), twin(*inputs)
    assert_close(*results)
    varied = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
    assert_close(*[grad(loss(lambda y=y: y)(), varied) for y in results])


@on_each_device
@pytest.mark.parametrize("name", CASES)
def test_one_graph_gives_the_eager_results_and_gradients(device, name):
    function, inputs = case(name, device)
    assert_same_training(compiled(function), function, *inputs)


@wf.fuse
def crop_and_scale(x, factor):
    n, c, height, _ = x.shape
    return (x[:, ::-1, 1:, 2:-1:2] * factor).reshape(n, c * (height - 1), -1)


RESIZABLE = {
    "moves": lambda x: wf.flip(wf.pad(wf.permute(wf.roll(x, x.shape[2] // 2, 2), (0, 2, 3, 1)), 1, border="edge")),
    "patches": lambda x: wf.fold(
        wf.unfold(x, 3, stride=2, padding="same", channels_last=False), x.shape[2:], 3, stride=2, padding="same"
    ),
    "drop-ins": lambda x: warpfold.torch.fold(warpfold.torch.unfold(x, 2), x.shape[2:], 2),
    "rearrange": lambda x: wf.rearrange(x, "n c (h a) w -> n h (w a c)", a=2),
    "warp": lambda x: wf.warp_affine(x, x[:, 0, :2, :3], (x.shape[3], 9), inverse=True, channels_last=False),
    "fused": lambda x: crop_and_scale(x, 0.5),
}


@on_each_device
@pytest.mark.parametrize("name", RESIZABLE)
def test_one_dynamic_graph_serves_every_size(device, name):
    counter = CompileCounterWithBackend("aot_eager")
    function = compiled(RESIZABLE[name], counter, dynamic=True)
    for shape in [(2, 3, 10, 13), (4, 3, 14, 11), (5, 3, 12, 17)]:
        assert_same_training(function, RESIZABLE[name], noise(*shape, device=device).requires_grad_())
    assert counter.frame_count == 1


def test_a_changing_shift_stops_recompiling():
    counter, x = CompileCounterWithBackend("aot_eager"), noise(9)
    function = compiled(lambda x, shift: wf.roll(x, shift), counter)
    for shift in range(2, 7):
        assert_close(function(x, shift), x.roll(shift))
    assert counter.frame_count == 2


def test_a_changing_number_or_function_is_not_mistaken_for_the_last():
    x, double, triple = noise(2, 2, 4, 5), *[wf.fuse(lambda x, k=k: x * k) for k in (2, 3)]
    function = compiled(lambda f, x, factor: crop_and_scale(f(x), factor))
    for f, factor in [(double, 0.5), (triple, 0.5), (triple, 1.5), (triple, 2.5), (triple, 3), (triple, 4)]:
        assert_close(function(f, x, factor), crop_and_scale(f(x), factor))


def test_a_size_that_does_not_divide_is_refused_by_a_dynamic_graph():
    function = compiled(RESIZABLE["rearrange"], dynamic=True)
    function(noise(2, 3, 10, 13))
    with pytest.raises(Exception, match="does not fit"):
        function(noise(2, 3, 11, 13))


@on_each_device
def test_inductor(device):
    def step(x, matrix):  # only views around the calls, so that no C++ compiler is needed
        return wf.roll(warp(x.mT, matrix)[:, :, 1:], 1)

    assert_same_training(compiled(step, "inductor"), step, *case("warp", device)[1])


@on_each_device
@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_a_host_matrix(device, convert):
    assert_same_training(compiled(warp), warp, case("warp", device)[1][0], convert(MATRICES))


def test_a_singular_matrix_gives_fill_but_a_last_row_is_still_checked():
    function, x = compiled(lambda x, matrix: warp(x, matrix, fill=7)), noise(1, 4, 5)
    assert (function(x, torch.zeros(2, 3)) == 7).all()
    with pytest.raises(ValueError, match="is not affine"):
        function(x, torch.eye(3) * 2)


def test_out_is_written():
    x, out = noise(2, 5)
    assert compiled(lambda x, out: wf.roll(x, 1, out=out))(x, out) is out
    assert_close(out, x.roll(1))


def test_torch_func_inside_a_graph():
    function, x = torch.func.vmap(torch.func.grad(loss(lambda x: wf.pad(x, 2, border="wrap")))), noise(3, 5)
    assert_close(compiled(function, dynamic=True)(x), function(x))


def test_numpy_arrays_run_outside_the_graph():
    x = np.arange(5.0)
    np.testing.assert_array_equal(torch.compile(lambda x: wf.roll(x + 1, 1) * 2, backend="eager")(x), [10, 2, 4, 6, 8])


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_resized_and_trained(strict):
    module, file = warpfold.torch.Unfold(2, padding=1), io.BytesIO()
    sizes = {"input": {0: torch.export.Dim("batch"), 3: torch.export.Dim.DYNAMIC}}
    torch.export.save(torch.export.export(module, (noise(2, 3, 4, 5),), dynamic_shapes=sizes, strict=strict), file)
    file.seek(0)
    assert_same_training(torch.export.load(file).module(), module, noise(3, 3, 4, 7).requires_grad_())


def test_the_profiler_and_modes_see_the_operator_in_a_compiled_graph():
    rolled, x = compiled(lambda x: wf.roll(x, 1)), torch.arange(5.0)
    rolled(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert torch.equal(rolled(x), x.roll(1))
    assert "warpfold::run" in {event.name for event in profile.events()}
    graph = make_fx(lambda x: wf.roll(x, 1))(x)
    assert [node.target for node in make_fx(graph)(x).graph.nodes].count(torch.ops.warpfold.run.default) == 1


def test_a_graph_that_has_run_plainly_is_still_differentiated():
    x, weights = noise(5), noise(5) + 1
    graph = make_fx(lambda x: wf.roll(x, 1))(x)
    assert torch.equal(graph(x), x.roll(1))
    assert torch.equal(torch.func.jvp(graph, (x,), (weights,))[1], weights.roll(1))
    assert torch.equal(torch.func.vmap(torch.func.grad(lambda x: graph(x) @ weights))(x[None])[0], weights.roll(-1))
    assert torch.equal(grad(graph(x.requires_grad_()), x, weights)[0], weights.roll(-1))


def test_tracing_before_dispatch_records_the_operator():
    def rolled(x):
        return wf.roll(x, 1)

    x, other = noise(5), noise(5) + 1
    rolled(x)  # leaves a plan, which tracing must not take
    for function in (rolled, make_fx(rolled)(x)):
        assert torch.equal(make_fx(function, pre_dispatch=True)(x)(other), other.roll(1))


@pytest.mark.parametrize("other", [torch.ones(2, 2), torch.ones(4, 5, dtype=torch.uint8)])
def test_a_graph_with_no_guards_refuses_other_tensors(other):
    with pytest.raises(ValueError, match="roll: this call was traced for"):
        make_fx(lambda x: wf.roll(x, 1, 1))(torch.ones(4, 5))(other)


@on_each_device
def test_the_operator_passes_opcheck(device):
    function, inputs = case("warp", device)
    function(*inputs)  # leaves a plan, which tracing must not take
    graph = make_fx(lambda x, matrix: function(x, matrix))(*inputs).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.warpfold.run.default)
    assert set(torch.library.opcheck(node.target, (inputs, *node.args[1:])).values()) == {"SUCCESS"}


class TestCudaGraphs:
    pytestmark = needs_gpu

    @pytest.mark.parametrize("place", ["cpu", "cuda"])
    def test_replays_read_the_new_matrix(self, place):
        function = compiled(lambda x, m: warp(wf.flip(x), m), "inductor", mode="reduce-overhead")
        x = noise(2, 1, 4, 5, device="cuda")
        for k in range(5):
            matrix = torch.tensor(MATRICES, device=place) + k / 10
            assert_close(function(x, matrix), warp(wf.flip(x), matrix))

    def test_a_training_step_is_captured(self):
        function, inputs = case("warp", "cuda")
        graphed = torch.cuda.make_graphed_callables(
            function, tuple(x.detach().clone().requires_grad_() for x in inputs)
        )
        assert_same_training(graphed, function, *[(x.detach() * 1.1).requires_grad_() for x in inputs])
