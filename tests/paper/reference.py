"""SCDM as the paper states it: one cloned network per task, autograd, and one forward pass per pair."""

import numpy as np
import torch
from torch.nn.functional import linear, relu


class Task:
    """One target's temporary copy of the parameters."""

    def __init__(self, network, shared, gates, permitted, start_row):
        weights = network.split(shared)
        self.network, self.permitted = network, permitted
        self.layers = [weights.first, *weights.head]
        self.gates = [gates]
        if network.latents:
            self.layers += [weights.latent_first, weights.trajectory[start_row]]
            self.gates += [weights.transition]
        self.layers, self.gates = (
            [x.clone().requires_grad_() for x in xs] for xs in (self.layers, self.gates)
        )

    def open_gates(self):
        """[source, gate], latents last."""
        return self.gates[0].view(len(self.permitted), -1) * self.permitted[:, None]

    def error(self, batch, gates):
        """`batch` is history [row, variable, lag], wanted [row] and how many rows of the episode precede."""
        history, wanted, skipped = batch
        first, first_bias, second, second_bias, last, last_bias, *latent = self.layers
        variables, lag = self.network.variables, self.network.lag
        hidden = (history[:, :, None] * gates[:variables, :, None]).flatten(1) @ first.flatten(0, 1)
        if latent:
            states = [latent[1]]
            while len(states) < skipped + len(wanted) + lag - 1:
                states.append(states[-1] @ self.gates[1])
            self.states = torch.stack(states[skipped:])
            windows = torch.stack([self.states[row : row + lag].T for row in range(len(wanted))])
            hidden = hidden + (windows[:, :, None] * gates[variables:, :, None]).flatten(1) @ latent[0]
        forecast = linear(relu(relu(hidden + first_bias) @ second + second_bias), last, last_bias[0])[:, 0]
        seen = ~wanted.isnan()
        return ((forecast - wanted.nan_to_num()).square() * seen).sum() / seen.sum().clamp(min=1)

    def gradients(self, batch):
        gates = self.open_gates()
        error = self.error(batch, gates)
        penalty = gates.abs().sum() if self.network.gates_per_edge == 1 else gates.norm(dim=1).sum()
        loss = error + self.network.penalty * penalty
        if self.network.latents:
            loss = (
                loss
                + self.network.penalty * self.gates[1].abs().sum()
                + 0.01 * self.states.norm(dim=1).mean()
            )
        return error.detach(), torch.autograd.grad(loss, self.layers + self.gates)

    def adapt(self, support):
        rates = [0.01] * len(self.layers) + [0.001] * len(self.gates)
        for _ in range(self.network.inner_steps):
            _, gradients = self.gradients(support)
            with torch.no_grad():
                for value, gradient, rate in zip(self.layers + self.gates, gradients, rates, strict=True):
                    value.sub_(gradient, alpha=rate)


def adapted_tasks(problem, parameters, targets, episode):
    """Yields each target's adapted task and its query batch."""
    network, values = problem.network, problem.values
    support, query = (
        torch.stack([values[row - network.lag : row].T for row in rows]).nan_to_num() for rows in episode
    )
    for target, gates in zip(targets, parameters.gates, strict=True):
        bits = torch.from_numpy(np.unpackbits(problem.permitted[target], count=network.variables))
        permitted = torch.cat([bits, bits.new_ones(network.latents)]).to(gates)
        task = Task(network, parameters.shared, gates, permitted, episode.support[0])
        task.adapt((support, values[:, target][episode.support], 0))
        yield task, (query, values[:, target][episode.query], len(episode.support))


def episode_gradient(problem, parameters, targets, episode):
    total, shared, gates = 0, torch.zeros_like(parameters.shared), []
    out = problem.network.split(shared)
    for task, query in adapted_tasks(problem, parameters, targets, episode):
        error, gradients = task.gradients(query)
        total = total + error
        gates.append(torch.zeros_like(task.gates[0]))
        sums = [out.first, *out.head, gates[-1]]
        if problem.network.latents:
            sums[-1:] = out.latent_first, out.trajectory[episode.support[0]], gates[-1], out.transition
        for summed, gradient in zip(sums, gradients, strict=True):
            summed += gradient
    return total, shared, torch.stack(gates)


def errors_by_pair(task, query, alone, sources=None):
    """The error with no source on (`alone`) or all, and with each source in turn switched the other way."""
    with torch.no_grad():
        gates = task.open_gates()
        base = torch.zeros_like(gates) if alone else gates
        errors = []
        for source in range(sources or task.network.variables):
            switched = base.clone()
            switched[source] = gates[source] if alone else 0
            errors.append(task.error(query, switched))
        return task.error(query, base), torch.stack(errors)
