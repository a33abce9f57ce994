"""A methods paragraph, generated from the settings that were used."""

from collections.abc import Mapping, Sequence
from typing import Any

from maml_analysis.config.methods import is_baseline

_INNER = {
    "vpg": "policy-gradient {steps} at rate {inner_lr:g}",
    "ppo": "PPO {steps} of {ppo_epochs} epochs at rate {inner_lr:g}, clipped at {ppo_clip_ratio:g}",
    "trpo": "natural-gradient {steps} with a KL bound of {inner_max_kl:g}",
}
_OUTER = {
    "vpg": "the policy gradient with Adam at rate {outer_lr:g}",
    "ppo": "{ppo_epochs} epochs of PPO with Adam at rate {outer_lr:g}",
    "trpo": "TRPO with a KL bound of {max_kl:g} and a Fisher fraction of {fisher_fraction:g}",
}
_GROUPS = {"all": "every layer", "body": "the body", "head": "the head", "context": "the context"}
_EPISODES = "{eval_episodes} fresh episodes with {actions} actions."
_ADAPTING = "with {adapt_steps} inner {steps} of {adapt_batch_size} episodes{halved}"
_SCORING = f"{_ADAPTING}, and scored {_EPISODES}{{departures}}"
_READING = f"{_ADAPTING}, and took its states from {_EPISODES}{{departures}}"
_PROCEDURES = {
    "rep_change": _READING,
    "probe": _READING,
    "between_runs": f"without adapting, and took its states from {_EPISODES}",
}
_OPTIONS = {
    "first_order": "a first-order meta-gradient",
    "curvature": "the low-variance curvature estimator",
    "learn_rates": "learned inner rates",
    "input_scale": "rescaled observations",
    "context_size": "a context of {context_size} numbers",
    "kl_penalty": "a KL penalty of {kl_penalty:g} on the unadapted policy",
    "entropy_bonus": "an entropy bonus of {entropy_bonus:g}",
    "reveal_task": "the task shown to the policy",
    "init_from": "a start from another run's parameters",
}


def training_paragraph(run: Mapping[str, Any], seeds: Sequence[int]) -> str:
    label, settings = run["label"], run["settings"]
    template = (
        "on {env} (episodes of at most {max_path_length} steps): a policy with {activation} hidden "
        "layers of {hidden_sizes} units"
    )
    if "imported" in run:
        template += ", trained by another tool and imported"
    elif settings["num_iterations"]:
        inner_loop = " with no inner loop" if is_baseline(settings["algo"]) else ""
        template += ", trained for {num_iterations} iterations of {meta_batch_size} tasks"
        template += f"{inner_loop} by {_OUTER[settings['outer']]}"
    else:
        template += ", left untrained"
    template += f". Adaptation takes {{adapt_steps}} {_INNER[settings['inner']]}"
    template += (
        " on {adapt_batch_size} episodes each, and changes {adapt_layers}. Advantages use a "
        "linear baseline and GAE (gamma {gamma:g}, lambda {gae_lambda:g})."
    )
    if options := [text for key, text in _OPTIONS.items() if settings.get(key)]:
        template += f" It uses {', '.join(options)}."
    words = {
        "hidden_sizes": " and ".join(map(str, settings["hidden_sizes"])) or "no",
        "adapt_layers": " and ".join(_GROUPS.get(name, name) for name in settings["adapt_layers"]),
        "steps": _steps(settings),
    }
    seeds_text = f"Seeds: {', '.join(map(str, seeds))}."
    return f"{label} {template.format_map({**settings, **words})} {seeds_text}"


def _steps(settings: Mapping[str, Any]) -> str:
    return "step" if settings["adapt_steps"] == 1 else "steps"


def analysis_sentence(record: Mapping[str, Any]) -> str:
    halved, full = "", record.get("full_rate_steps", 1)
    if record["halve_rate"] and record["adapt_steps"] > full:
        halved = ", the rate halved after the first" + (f" {full}" if full > 1 else "")
    departures = ""
    if scales := record.get("step_scales"):
        tried = ", ".join(f"{scale:g}" for scale in scales)
        departures += f" Each run's steps were scaled by the best of {tried} on training tasks."
    elif record["step_scale"] != 1:
        departures += f" Steps were scaled by {record['step_scale']:g}."
    if record.get("remedy", "none") != "none":
        departures += f" The remedy was {record['remedy']}, with weight {record['penalty']:g}."
    template = "The {analysis} analysis of {env} used the {split} split at iteration {checkpoint}, "
    template += _PROCEDURES.get(record["analysis"], _SCORING)
    words = {"steps": _steps(record), "halved": halved, "departures": departures}
    return template.format_map({**record, **words})
