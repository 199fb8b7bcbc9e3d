"""Fused Adam, over named tensors that may first appear at any step."""

from torch import Tensor

# The function and not the class, which spends a second importing PyTorch's compiler.
from torch.optim.adam import adam


class Adam:
    def __init__(self, beta1: float, beta2: float) -> None:
        self.betas = beta1, beta2
        self.state: dict[str, Tensor] = {}

    def step(self, parameters: dict[str, Tensor], rate: float) -> None:
        """Use up the gradients of those that have one."""
        for name, parameter in parameters.items():
            if parameter.grad is None:
                continue
            if f"{name}/steps" not in self.state:
                self.state[f"{name}/moments"] = parameter.new_zeros((2, *parameter.shape))
                self.state[f"{name}/steps"] = parameter.new_zeros(())
            first, second = self.state[f"{name}/moments"]
            adam(
                [parameter.detach()],
                [parameter.grad],
                [first],
                [second],
                [],
                [self.state[f"{name}/steps"]],
                fused=True,
                lr=rate,
                beta1=self.betas[0],
                beta2=self.betas[1],
                eps=1e-8,
                weight_decay=0,
                amsgrad=False,
                maximize=False,
            )
            parameter.grad = None
