"""A methods paragraph, from the settings that were used and the parts' own words."""

from collections.abc import Mapping, Sequence
from typing import Any

from maml_analysis.assembly import descriptions
from maml_analysis.config.methods import SEQUENCE
from maml_analysis.config.training import TrainConfig
from maml_analysis.store.record import RunRecord

_GROUPS = {"all": "every layer", "body": "the body", "head": "the head", "context": "the context"}
_OPTIONS = {
    "kl_penalty": "a KL penalty of {:g} on the unadapted policy",
    "entropy_bonus": "an entropy bonus of {:g}",
    "saturation_penalty": "a penalty of {:g} on saturated actions",
    "unadapted_weight": "the unadapted policy's own loss at weight {:g}",
    "unadapted_entropy": "a bonus of {:g} for the unadapted policy's entropy",
    "adapt_path_length": "only the first {} steps of each episode to learn from",
    "outer_batch_size": "{} episodes of each task for the outer step",
    "map_actions": "actions mapped to their box",
    "reveal_task": "the task shown to the policy",
    "init_from": "a start from another run's parameters",
}
_OF_THE_META_LOSS = ("kl_penalty", "unadapted_weight", "unadapted_entropy")


def training_paragraph(label: str, run: RunRecord, seeds: Sequence[int]) -> str:
    config = run.config
    words = descriptions(config, run.descriptions)
    if config.is_labelled:
        return _on_labels(label, config, words, seeds)
    if config.has_memory:
        return _with_memory(label, config, words, seeds)
    if config.algo == SEQUENCE:
        training = f"trained by {words['outer']}"
    elif run.imported:
        training = "trained by another tool and imported"
    elif config.num_iterations:
        own = max(config.num_iterations - config.pretrain_iterations, 0)
        length = f"{own} iterations of {config.meta_batch_size} tasks"
        inner_loop = "" if config.training_steps else " with no inner loop"
        training = f"trained for {length}{inner_loop} by {words['outer']}"
        if config.pretrain_iterations:
            start = config.pretraining
            first = f"{start.num_iterations} multi-task iterations of {start.meta_batch_size} tasks"
            training += f", after {first} by {descriptions(start, {})['outer']}"
    else:
        training = "left untrained"
    steps = "1 step" if config.adapt_steps == 1 else f"{config.adapt_steps} steps"
    groups = " and ".join(_GROUPS.get(name, name) for name in config.adapt_layers)
    is_meta_trained = config.training_steps and config.num_iterations and not run.imported
    used = {k: v for k, v in _OPTIONS.items() if is_meta_trained or k not in _OF_THE_META_LOSS}
    options = [text.format(v) for key, text in used.items() if (v := getattr(config, key))]
    order = words["meta_gradient"] if is_meta_trained else ""
    if config.search_inner_lr and "inner_lr" in run.measured:
        options.append("an inner rate that was searched for on training tasks")
    options = list(filter(None, [words["inputs"], *options]))
    sentences = [
        f"{label} on {config.env} ({_tasks(config)}episodes of at most "
        f"{config.max_path_length} steps): a policy with {words['network']}, {training}.",
        f"Adaptation changes {groups}, in {steps} on {config.adapt_batch_size} episodes each, "
        f"by {words['inner']}.",
        f"The meta-gradient is {order}." if order else "",
        f"Advantages use {words['baseline']} and {words['advantages']}.",
        f"It uses {', '.join(options)}." if options else "",
        f"Seeds: {', '.join(map(str, seeds))}.",
    ]
    return " ".join(filter(None, sentences))


def _with_memory(
    label: str, config: TrainConfig, words: Mapping[str, str], seeds: Sequence[int]
) -> str:
    trials = f"{config.meta_batch_size * (config.outer_batch_size or 1)} trials"
    used = (
        "entropy_bonus",
        "saturation_penalty",
        "adapt_path_length",
        "map_actions",
        "reveal_task",
        "init_from",
    )
    options = [_OPTIONS[key].format(value) for key in used if (value := getattr(config, key))]
    sentences = [
        f"{label} on {config.env} ({_tasks(config)}episodes of at most {config.max_path_length} "
        f"steps): a policy with {words['network']}, trained for {config.num_iterations} iterations "
        f"of {trials} on {config.meta_batch_size} tasks by {words['outer']}.",
        f"It keeps its state through a trial of {config.trial_episodes} episodes of one task, and "
        "is told its last action and reward, and the time in the episode.",
        f"Advantages use a value that reads the state, and {words['advantages']} over trials.",
        f"It uses {', '.join(own)}."
        if (own := [*filter(None, [words["inputs"], *options])])
        else "",
        f"Seeds: {', '.join(map(str, seeds))}.",
    ]
    return " ".join(filter(None, sentences))


def _on_labels(
    label: str, config: TrainConfig, words: Mapping[str, str], seeds: Sequence[int]
) -> str:
    task = f"{config.ways}-way, {config.shots}-shot" if config.ways else f"{config.shots}-shot"
    length = f"{config.num_iterations} iterations of {config.meta_batch_size} tasks"
    training = (
        f"trained for {length} by {words['outer']}" if config.num_iterations else "left untrained"
    )
    steps = "1 step" if config.adapt_steps == 1 else f"{config.adapt_steps} steps"
    groups = " and ".join(_GROUPS.get(name, name) for name in config.adapt_layers)
    has_meta_gradient = (
        config.training_steps and config.num_iterations and config.outer != "reptile"
    )
    sentences = [
        f"{label} on {config.env} ({task}): a network with {words['network']}, {training}.",
        f"It uses {words['inputs']}." if words["inputs"] else "",
        f"Adaptation changes {groups}, in {steps} of {words['inner']}.",
        f"The meta-gradient is {words['meta_gradient']}." if has_meta_gradient else "",
        "Any batch statistics are those of the batch at hand, so scores are then transductive."
        if config.network != "mlp"
        else "",
        f"Seeds: {', '.join(map(str, seeds))}.",
    ]
    return " ".join(filter(None, sentences))


def _tasks(config: TrainConfig) -> str:
    def spelt(ranges: Mapping[str, Sequence[float]]) -> str:
        return " and ".join(
            f"{name} from {low:g} to {high:g}" for name, (low, high) in ranges.items()
        )

    tests = f", at test time {spelt(config.test_vary)}" if config.test_vary else ""
    return f"{spelt(config.vary)}{tests}; " if config.vary else ""


def analysis_sentence(record: Mapping[str, Any], procedure: str) -> str:
    several = ", ".join(map(str, record.get("checkpoints", ())))
    when = f"iterations {several}" if several else f"iteration {record['checkpoint']}"
    place = f"the {record['split']} split at {when}"
    return f"The {record['analysis']} analysis of {record['env']} used {place}, {procedure}"
