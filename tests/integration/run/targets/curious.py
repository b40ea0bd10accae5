"""Does what research code does with torch besides training: scripts it, inspects it, pickles it and misuses it."""

import copy
import inspect
import io
import pickle
import signal
import warnings

import torch
import torch.distributed as dist
import torch.fx
from torch import nn
from torch.utils.data import DataLoader, Dataset

warnings.simplefilter("ignore", FutureWarning)
warnings.simplefilter("ignore", DeprecationWarning)


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Tanh(), nn.Softplus())

    def forward(self, x):
        (gradient,) = torch.autograd.grad([self.energy(x).sum()], [x], create_graph=True)
        assert gradient is not None
        torch.autograd.backward([gradient.sum()])
        return -gradient


print(torch.jit.script(Forces())(torch.ones(2, requires_grad=True)))
print(torch.fx.symbolic_trace(Forces().energy).code)

for function in (
    *(torch.load, torch.save, torch.autograd.grad, torch.autograd.backward, torch.cuda.set_device),
    *(DataLoader.__init__, DataLoader.__iter__, torch.optim.Optimizer.__init__, nn.Module.train),
    *(dist.all_reduce, dist.init_process_group),
):
    code, spec = function.__code__, inspect.getfullargspec(function)
    print(function.__qualname__, code.co_name, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    print(
        spec.args, spec.varargs, spec.varkw, spec.kwonlyargs, len(spec.defaults or ()), [*(spec.kwonlydefaults or ())]
    )
    print(pickle.loads(pickle.dumps(function)) is function, copy.deepcopy(function) is function)

for misuse in (torch.load, lambda: nn.ReLU().train(1, 2), lambda: torch.save({}, io.BytesIO(), colour=1)):
    try:
        misuse()
    except TypeError as error:
        print(error)
print([signal.getsignal(number) for number in (signal.SIGURG, signal.SIGUSR1, signal.SIGWINCH)])


class Reader(Dataset):
    """Each read leaves a trace, as one on a shared file position or connection would."""

    def __len__(self):
        return 12

    def __getitem__(self, index):
        with open("reads", "a") as file:
            print(index, end=" ", file=file)
        return torch.ones(4000 if index == 9 else 10)


open("reads", "w").close()
for batch in DataLoader(Reader(), 2, collate_fn=nn.utils.rnn.pad_sequence) if torch.cuda.is_available() else ():
    try:
        torch.empty(len(batch) << 20, 2, device="cuda")
    except RuntimeError:
        print("skipped a batch")
with open("reads") as file:
    print(file.read())
raise SystemExit(3)
