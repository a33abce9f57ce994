"""What a reader must know before taking two methods' numbers as like for like."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

from maml_analysis.assembly import env_steps_after
from maml_analysis.figures.names import in_words
from maml_analysis.report.evidence import Evidence, Source
from maml_analysis.store.keys import run_key
from maml_analysis.store.lineage import shared_start

_OF_A_SEQUENCE = ("learner", "heads", "steps_per_task", "reveal_task", "ppo_settings")
_OF_A_GAIN = {
    "max_path_length": "episodes of {} steps",
    "adapt_batch_size": "{} episodes for a step",
    "actions": "{} actions",
    "seed": "the tasks of seed {}",
}


def context_of(evidence: Evidence, analysis: str, methods: Sequence[str]) -> list[str]:
    """Sentences on what sets these methods apart besides their names, and on what they share.

    Of the pairs that share a start, the first is named.
    """
    every = evidence.sources(analysis)
    sources = {evidence.name(method): every[method] for method in methods if method in every}
    sentences = []
    if differing := list(_differences([each for own in sources.values() for each in own])):
        sentences.append(f"The methods differ in {in_words(differing)}.")
    if untuned := [name for name, own in sources.items() if all(map(_is_untuned, own))]:
        sentences.append(f"The step of {in_words(untuned)} was neither trained for nor tuned.")
    return [*sentences, *next(([text] for text in _shared_starts(sources)), [])]


def _differences(sources: Sequence[Source]) -> Iterator[str]:
    runs = {repr(run.config.model_copy(update={"seed": 0})): run for run, _, _ in sources}.values()
    steps = sorted(env_steps_after(run.config, 0) for run in runs if not run.imported)
    if len(spelt := list(dict.fromkeys(map(_count, steps)))) > 1:
        yield f"training steps ({spelt[0]} to {spelt[-1]})"
    if len({bool(run.start) for run in runs}) > 1:
        yield "whether they were trained before"
    for key in _OF_A_SEQUENCE:
        values = dict.fromkeys(str(record.get(key)) for _, record, _ in sources)
        if len(values) > 1 and "None" not in values:
            yield key if key == "ppo_settings" else f"{key} ({' or '.join(values)})"


def _count(steps: int) -> str:
    return f"{steps / 1e6:.3g}M" if steps >= 1e5 else f"{steps:,}"


def _is_untuned(source: Source) -> bool:
    run, record, _ = source
    takes_its_step = record.get("adapt_steps") and record.get("learner", "inner") == "inner"
    return bool(takes_its_step and not run.config.training_steps and not record.get("step_scales"))


def _shared_starts(sources: Mapping[str, Sequence[Source]]) -> Iterator[str]:
    for first, second in combinations(sources, 2):
        pairs = product(sources[first], sources[second])
        for ours, theirs in (p for p in pairs if p[0].run.config.seed == p[1].run.config.seed):
            lengths = {each.run.config.num_iterations for each in (ours, theirs)}
            is_one_run = run_key(ours.run) == run_key(theirs.run) and len(lengths) == 1
            histories = ours.metrics(), theirs.metrics()
            if not is_one_run and (shared := shared_start(ours.run, theirs.run, *histories)):
                yield f"{first} and {second} share {shared}."
            break


def other_gain(evidence: Evidence, analysis: str, method: str, tasks: int) -> str:
    """A sentence on why a method's gain in this analysis differs from that in `adaptation`."""
    if (table := evidence.tables.get("adaptation")) is None:
        return ""
    rows = table[table["method"] == method]
    if not (scored := rows["task"].nunique()):
        return ""
    causes = [f"{tasks} tasks, not {scored}"] if tasks != scored else []
    ours, theirs = (evidence.sources(name).get(method) for name in (analysis, "adaptation"))
    if ours and theirs:
        own, first = ours[0].record, theirs[0].record
        causes += [f"{own['adapt_steps']} steps"] if own["adapt_steps"] != 1 else []
        causes += [
            words.format(own[k]) for k, words in _OF_A_GAIN.items() if own[k] != first.get(k)
        ]
        causes += (
            ["a step of another size"] if (rows["step_scale"] != own["step_scale"]).any() else []
        )
        keys = ("classes", "adapt_path_length", "eval_episodes", "task_range", "test_vary")
        causes = causes or [f"another {key}" for key in keys if own.get(key) != first.get(key)]
    return f"That gain is not the one above, since it has {'; '.join(causes)}." if causes else ""
