"""From a run's settings to its parts. Nothing below this module sees a `TrainConfig`."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from torch import nn

from maml_analysis.config.family import UNCHECKED
from maml_analysis.config.labels import method_label
from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.abilities import RelativeInputs, UsersOwn
from maml_analysis.envs.family import Family
from maml_analysis.envs.labelled import LabelledFamily
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.learning.advantages import Advantages
from maml_analysis.learning.baselines import Baseline, LinearBaseline
from maml_analysis.learning.critic import Critic
from maml_analysis.learning.distributions import (
    Categorical,
    CategoricalBySample,
    Gaussian,
    MultiCategorical,
    SquaredError,
)
from maml_analysis.learning.inner import InnerStep, PpoInnerStep, TrpoInnerStep, VpgInnerStep
from maml_analysis.learning.loop import Schedule
from maml_analysis.learning.method import Method
from maml_analysis.learning.networks.any_module import ModuleNetwork
from maml_analysis.learning.networks.convolutional import ConvolutionalNetwork
from maml_analysis.learning.networks.four_blocks import FourBlocks
from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.networks.network import Network
from maml_analysis.learning.networks.perceptron import Perceptron
from maml_analysis.learning.outer import PpoOuterStep, TrpoOuterStep, VpgOuterStep
from maml_analysis.learning.outer_step import OuterStep
from maml_analysis.learning.part import Part
from maml_analysis.learning.phases import Phase
from maml_analysis.learning.policy import ActionMap, Policy
from maml_analysis.learning.recurrent.group import MemoryStep
from maml_analysis.learning.recurrent.network import Gru, Lstm
from maml_analysis.learning.recurrent.ppo import RecurrentPpoStep
from maml_analysis.learning.supervised.heads import check_linear_head
from maml_analysis.learning.supervised.steps import (
    AdamOuterStep,
    PretrainingStep,
    ReptileOuterStep,
    SgdInnerStep,
)
from maml_analysis.user_code.calling import reporting_faults
from maml_analysis.user_code.reference import Reference, names_code, resolve, short_name

Kind = TypeVar("Kind", bound=Part)

BUILT_IN: dict[str, dict[str, type[Part]]] = {
    "network": {"mlp": Perceptron, "conv": ConvolutionalNetwork},
    "inner": {"vpg": VpgInnerStep, "ppo": PpoInnerStep, "trpo": TrpoInnerStep},
    "outer": {"vpg": VpgOuterStep, "ppo": PpoOuterStep, "trpo": TrpoOuterStep},
    "baseline": {"linear": LinearBaseline, "critic": Critic},
}
FOR_LABELS: dict[str, dict[str, type[Part]]] = {
    "network": {"mlp": Perceptron, "conv4": FourBlocks},
    "inner": {"sgd": SgdInnerStep},
    "outer": {"adam": AdamOuterStep, "reptile": ReptileOuterStep, "pretraining": PretrainingStep},
    "baseline": {"linear": LinearBaseline},
}
FOR_MEMORY: dict[str, dict[str, type[Part]]] = {
    "network": {"gru": Gru, "lstm": Lstm},
    "inner": {"memory": MemoryStep},
    "outer": {"ppo": RecurrentPpoStep},
    "baseline": {"linear": LinearBaseline},
}
_OF_INNER_STEPS = (
    *("adapt_steps", "adapt_batch_size", "kl_penalty", "unadapted_weight", "unadapted_entropy"),
    *("baseline", "standardize_advantages", "loss_average"),
)
_OF_EPISODES = (
    *("adapt_batch_size", "outer_batch_size", "adapt_path_length", "search_inner_lr", "baseline"),
    *(
        "entropy_bonus",
        "kl_penalty",
        "unadapted_weight",
        "unadapted_entropy",
        "pretrain_iterations",
    ),
)
_OF_META_TRAINING = ("learn_rates", "learn_tensor_rates", "bound_unadapted")
_MOST_BASELINE_STATES = 1024
_LAYERS_ARE_CHILDREN = "A module's layers are its direct children: make the head one of its own"


def _built_in(config: TrainConfig) -> dict[str, dict[str, type[Part]]]:
    return FOR_LABELS if config.is_labelled else FOR_MEMORY if config.has_memory else BUILT_IN


def build(kind: type[Kind], config: TrainConfig, **facts: Any) -> Kind:
    """An instance, with each argument taken from `facts` or else from the settings."""
    values = {**dict(config), "training_steps": config.training_steps, **facts}
    return kind(**{key: values[key] for key in inspect.signature(kind).parameters if key in values})


def _part(key: str, base: type[Kind], config: TrainConfig, **facts: Any) -> Kind:
    name = getattr(config, key)
    found = resolve(key, name, _built_in(config)[key])
    if isinstance(found, type) and issubclass(found, base):
        with reporting_faults(name, "while being made"):
            return build(found, config, **facts)
    if not isinstance(found, base):
        raise InputError(f"{name} must be a subclass of ma.{base.__name__}, or an instance of one")
    return found


def make_policy(config: TrainConfig, family: Family) -> Policy:
    shape, image = family.observation_shape, family.image
    features = None
    if config.inputs == "relative":
        if not isinstance(family, RelativeInputs):
            raise InputError(f"inputs = 'relative' is for Meta-World, not for {family.name}")
        features = family.relative_features()
    inputs = build(Inputs, config, observation_shape=shape, image=image, features=features)
    for name in ("input_offset", "input_scale"):
        if (count := len(getattr(config, name))) > inputs.size:
            raise InputError(
                f"{name} has {count} numbers, and {family.name} observes {inputs.size}"
            )
    network = (_recurrent if config.has_memory else _network)(config, inputs, family)
    if isinstance(family, LabelledFamily):
        together = family.max_path_length if network.uses_batch_statistics else None
        return Policy(network, Categorical() if family.discrete else SquaredError(), None, together)
    if family.action_options:
        return Policy(network, MultiCategorical(family.action_options))
    if family.discrete:
        return Policy(network, CategoricalBySample() if config.has_memory else Categorical())
    box = family.action_box if config.map_actions else None
    return Policy(network, Gaussian(config.init_std), ActionMap.to_box(*box) if box else None)


def _recurrent(config: TrainConfig, inputs: Inputs, family: Family) -> Network:
    for key, kinds in FOR_MEMORY.items():
        if getattr(config, key) not in kinds:
            raise InputError(f"the {key} of {config.algo} must be {' or '.join(kinds)}")
    for key in ("context_size", "pretrain_iterations", "search_inner_lr", "learn_rates"):
        if getattr(config, key):
            raise InputError(f"{key} is for gradient methods, and has no meaning for {config.algo}")
    options = family.action_options or (family.action_size,) * family.discrete
    lengths = filter(None, [config.max_path_length, config.adapt_path_length])
    facts = {"options": options, "horizon": min(lengths, default=family.max_path_length)}
    return _part("network", Network, config, inputs=inputs, outputs=family.action_size, **facts)  # type: ignore[type-abstract]


def _network(config: TrainConfig, inputs: Inputs, family: Family) -> Network:
    if config.network in FOR_MEMORY["network"]:
        raise InputError(f"the network {config.network} has memory, and needs --algo rl2-ppo")
    outputs = family.action_size
    found = resolve("network", config.network, _built_in(config)["network"])
    if not isinstance(config.network, Reference):
        return build(found, config, inputs=inputs, outputs=outputs)
    if isinstance(found, nn.Module) or not callable(found):
        wanted = "a class or function of (observation_shape, outputs)"
        raise InputError(f"the network must be {wanted}, since each seed needs a new module")
    name = short_name(config.network)
    return ModuleNetwork(inputs, outputs, found, name, config.head_scale, config.is_labelled)


def make_method(config: TrainConfig, family: Family, for_training: bool = True) -> Method:
    """An analysis takes no outer step, so it does not ask for the code of one."""
    policy = make_policy(config, family)
    network = policy.network
    groups = network.groups_named(config.adapt_layers)
    if not groups:
        raise InputError(f"adapt_layers names no layer of this network. {_LAYERS_ARE_CHILDREN}")
    matrices = sum(len(shape) > 1 for shape in network.shapes.values())
    if len(network.layers) == 1 and matrices > 1 and "head" in config.adapt_layers:
        cause = f"the head, {network.head}, is the whole network, so all of it adapts"
        warnings.warn(f"{cause}. {_LAYERS_ARE_CHILDREN}", RunWarning, stacklevel=1)
    inner = _part("inner", InnerStep, config)
    if config.is_labelled:
        _check_for_labels(config, family, network)
    if config.learn_rates and "learn_rates" not in inner.settings():
        raise InputError(f"the inner step {config.inner} has no rates that could be learned")
    is_plain = network.inputs.image is None and network.inputs.size <= _MOST_BASELINE_STATES
    critic = None
    if config.baseline == "critic":
        critic = build(Critic, config, classes=len(family.classes("train")))
    # A critic is for the outer step alone: an inner step knows nothing but its own episodes.
    for_inner_steps = config.model_copy(update={"baseline": "linear"}) if critic else config
    baseline = _part("baseline", Baseline, for_inner_steps, reads_states=is_plain)
    in_any_units = isinstance(family, UsersOwn) and config.conventions != UNCHECKED
    return Method(
        method_label(config),
        policy,
        groups,
        inner,
        _part("outer", OuterStep, config) if for_training else OuterStep(),
        build(Advantages, config, baseline=baseline, in_any_units=in_any_units),
        config.kl_penalty,
        config.entropy_bonus,
        config.saturation_penalty,
        config.unadapted_weight,
        config.unadapted_entropy,
        config.adapt_path_length,
        critic,
    )


def _check_for_labels(config: TrainConfig, family: Family, network: Network) -> None:
    for key in ("pretrain_iterations", "search_inner_lr"):
        if getattr(config, key):
            raise InputError(f"{key} is for policies, and has no meaning on {family.name}")
    if config.outer == "pretraining" and family.discrete:
        check_linear_head(network, "pretraining")


def make_phases(config: TrainConfig, method: Method) -> list[Phase]:
    """`method` is the run's own."""
    own = Phase(config.pretrain_iterations, method, build(Schedule, config))
    if not config.pretrain_iterations:
        return [own]
    start, critic = config.pretraining, method.critic
    multitask = replace(
        method,
        outer=build(PpoOuterStep, start),
        advantages=build(Advantages, start, baseline=method.advantages.baseline),
        entropy_bonus=start.entropy_bonus,
        saturation_penalty=start.saturation_penalty,
        adapt_path_length=start.adapt_path_length,
        critic=critic and build(Critic, start, classes=critic.classes),
    )
    return [Phase(0, multitask, build(Schedule, start)), own]


def env_steps_after(config: TrainConfig, done: int) -> int:
    """Environment steps of the iterations after `done`, if no episode ends early."""
    left = range(max(done, config.pretrain_iterations) + 1, config.num_iterations + 1)
    if config.is_labelled:  # Its samples.
        each = (config.ways or 1) * ((config.shots or 0) + (config.queries or 0))
        return len(left) * config.meta_batch_size * each
    schedule = build(Schedule, config)
    each, tested = sum(schedule.episodes), (config.adapt_steps + 1) * config.adapt_batch_size
    if config.has_memory:
        each = tested = schedule.trials * config.trial_episodes
    episodes = len(left) * config.meta_batch_size * each
    if left and (every := config.eval_every):
        tests = left[-1] // every - (left[0] - 1) // every
        episodes += tests * config.eval_tasks * tested
    longest = config.max_path_length or 0
    start = env_steps_after(config.pretraining, done) if config.pretrain_iterations else 0
    return start + episodes * min(longest, config.adapt_path_length or longest)


def parts_of(method: Method) -> dict[str, Part]:
    """By the setting that chooses each."""
    network, baseline = method.policy.network, method.critic or method.advantages.baseline
    return {"network": network, "inner": method.inner, "outer": method.outer, "baseline": baseline}


def settings_in_effect(config: TrainConfig, method: Method, family: Family) -> set[str]:
    """Those that some part reads, in training or in an analysis."""

    def read_by(key: str) -> set[str]:
        # An instance that the user made has its own values.
        name, part = getattr(config, key), parts_of(method)[key]
        return {
            key,
            *(() if resolve(key, name, _built_in(config)[key]) is part else part.settings()),
        }

    used = {"env", "algo", "seed", "init_from", "adapt_layers", "adapt_steps", "adapt_batch_size"}
    used |= family.settings_in_effect() | method.policy.network.inputs.settings()
    used |= read_by("network") | read_by("inner") | read_by("baseline")
    used |= method.advantages.settings() | {"adapt_path_length"}
    if "inner_lr" in used:
        used |= {"search_inner_lr"}
    used |= {"init_std"} if method.policy.has_std else set()
    used |= {"map_actions"} if family.action_box else set()
    if not config.never_trains:
        used |= build(Schedule, config).settings() | read_by("outer")
        used |= {"save_every", "entropy_bonus"}
        used |= {"saturation_penalty"} if method.policy.has_std else set()
        used |= {"pretrain_settings"} if config.pretrain_iterations else set()
    if config.training_steps:
        used |= {"kl_penalty", "unadapted_weight", "unadapted_entropy", "pretrain_iterations"}
    if not config.training_steps or config.outer == "reptile":
        # These shape the meta-gradient through an inner step.
        used -= {"first_order", "curvature", "bound_unadapted", "learn_tensor_rates"}
    if config.has_memory:
        return used - set(_OF_INNER_STEPS)
    return used - {*_OF_EPISODES, *method.advantages.settings()} if config.is_labelled else used


def descriptions(config: TrainConfig, own: Mapping[str, str]) -> dict[str, str]:
    """Each part in its own words. A user's parts are not run for that: `own` has their words."""
    if not config.training_steps:
        config = config.model_copy(update=dict.fromkeys(_OF_META_TRAINING, False))
    inputs = build(Inputs, config)
    words = {"inputs": inputs.describe(), "advantages": build(Advantages, config).describe()}
    for key, kinds in _built_in(config).items():
        if names_code(name := getattr(config, key)):
            words[key] = own.get(key, short_name(name))
        else:
            words[key] = (
                own.get(key) or build(kinds[name], config, inputs=inputs, outputs=1).describe()
            )
    inner = _built_in(config)["inner"].get(config.inner)
    usual = (
        build(inner, config).describe_meta_gradient()
        if inner and issubclass(inner, InnerStep)
        else ""
    )
    return words | {"meta_gradient": own.get("meta_gradient", usual)}


def code_of(config: TrainConfig, method: Method, family: Family) -> dict[str, list[str]]:
    """The hash of each piece of the user's code, by its setting, as a run's record lists it."""
    digests = {key: name.code.digest for key, name in config.named_code().items()}
    others = {"env": family.code_digest, "constants": method.policy.network.constants_digest}
    return {key: [digest] for key, digest in [*digests.items(), *others.items()] if digest}


def own_descriptions(config: TrainConfig, method: Method) -> dict[str, str]:
    """Those that the settings alone would not give, to be stored with the run."""
    usual, named = descriptions(config, {}), config.named_code()
    # Our own steps are described from the settings, without what a baseline never used.
    own = {k: v for k, v in parts_of(method).items() if k in named or k not in ("inner", "outer")}
    words = {key: str(part.describe()) for key, part in own.items()}
    words["meta_gradient"] = str(method.inner.describe_meta_gradient())
    return {key: text for key, text in words.items() if text != usual[key]}
