"""The trust-region update as a textbook writes it: one task at a time, with autograd doing
everything. It shares no code with the package's update, and is that update's reference."""

import torch
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn.functional import linear


def distribution(config, params, observations):
    x = observations
    for layer in config.layers[:-1]:
        x = getattr(torch, config.activation)(
            linear(x, params[f"{layer}.weight"], params[f"{layer}.bias"])
        )
    x = linear(x, params["head.weight"], params["head.bias"])
    if "head.log_std" not in params:
        return Categorical(logits=x[:, None], validate_args=False)
    return Normal(x, params["head.log_std"].exp(), validate_args=False)


def log_prob(pi, actions):
    return pi.log_prob(actions.view(len(actions), -1)).sum(-1)


def adapted(config, params, supports):
    names = [name for name in params if name.partition(".")[0] in config.adapted_groups]
    for batch in supports:
        logp = log_prob(distribution(config, params, batch.observations), batch.actions)
        loss = -(batch.weights * logp * batch.advantages).sum()
        gradients = torch.autograd.grad(loss, [params[n] for n in names], create_graph=True)
        steps = zip(names, gradients, strict=True)
        params = params | {name: params[name] - config.inner_lr * g for name, g in steps}
    return params


def loss_and_kl(config, params, batches, old=None):
    """`old` holds each task's adapted distribution; by default, these parameters' own."""
    losses, kls, fixed = [], [], []
    for task in range(len(batches[0].weights)):
        *supports, query = (batch.of_tasks(task) for batch in batches)
        own = adapted(config, params, supports)
        pi = distribution(config, own, query.observations)
        if old:
            fixed.append(old[task])
        elif isinstance(pi, Normal):
            fixed.append(Normal(pi.loc.detach(), pi.scale.detach(), validate_args=False))
        else:
            fixed.append(Categorical(logits=pi.logits.detach()))
        ratio = torch.exp(log_prob(pi, query.actions) - query.behaviour_log_probs)
        losses.append(-(query.weights * ratio * query.advantages).sum())
        kls.append((query.weights * kl_divergence(fixed[-1], pi).sum(-1)).sum())
    return torch.stack(losses).mean(), torch.stack(kls).mean(), fixed


def flat_gradient(value, params, **options):
    gradients = torch.autograd.grad(value, list(params.values()), **options)
    return torch.cat([gradient.flatten() for gradient in gradients])


def gradient_and_fisher(config, params, batches):
    params = {name: value.detach().requires_grad_() for name, value in params.items()}
    loss, kl, old = loss_and_kl(config, params, batches)
    gradient = flat_gradient(loss, params, retain_graph=True)
    kl_gradient = flat_gradient(kl, params, create_graph=True)

    def fisher(vector):
        return flat_gradient(kl_gradient @ vector, params, retain_graph=True)

    return loss.item(), gradient, fisher, old


def update(config, params, batches):
    before, gradient, fisher, old = gradient_and_fisher(config, params, batches)
    x, residual, direction = torch.zeros_like(gradient), gradient, gradient
    for _ in range(config.cg_iters):
        image = fisher(direction) + config.cg_damping * direction
        rate = (residual @ residual) / (direction @ image)
        x, previous, residual = x + rate * direction, residual, residual - rate * image
        direction = residual + (residual @ residual) / (previous @ previous) * direction
    step = x * torch.sqrt(2 * config.max_kl / (x @ (fisher(x) + config.cg_damping * x)))
    for _ in range(config.ls_max_steps):
        pieces = step.split([value.numel() for value in params.values()])
        tried = {
            name: (value - piece.view_as(value)).requires_grad_()
            for (name, value), piece in zip(params.items(), pieces, strict=True)
        }
        loss, kl, _ = loss_and_kl(config, tried, batches, old)
        if loss < before and kl <= config.max_kl:
            return {name: value.detach() for name, value in tried.items()}
        step = step * config.ls_backtrack_ratio
    return params
