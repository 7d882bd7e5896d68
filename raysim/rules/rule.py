"""The hooks of the shared round, in the order in which they run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from raysim.job.schema.method import Method, overrides
from raysim.models.parameters import Parameters
from raysim.rules.views import Cohort, Forward, Local, Memory, Vectors
from raysim.util.arrays import Floats, Ints

if TYPE_CHECKING:
    from torch import Tensor

    from raysim.schedule.invitation import Invited
    from raysim.schedule.schedule import Schedule


@dataclass(frozen=True)
class Rule(Method):
    """The base of a rule, which changes how clients train or how their updates are combined.

    Each hook is handed what the rules before it made, and by default passes it on.

    A client repeats y ← y − lr × gradient(g), and sends upload(y − x). The server then moves by
    step(combine(aggregate(uploads, weights))). A round with no accepted update runs no hook on the
    server, unless a rule adds noise there. docs/own-rules.md has examples.
    """

    #: Whether it is linear in the updates. The tracer leaves out the rules that are not.
    linear: ClassVar[bool] = True
    #: Names of model-sized vectors, zero at first: on the server, and on each client that trains.
    server_state: ClassVar[tuple[str, ...]] = ()
    client_state: ClassVar[tuple[str, ...]] = ()
    #: One of its `client_state`, in which the accepted clients get the model that their round made.
    receives_model: ClassVar[str | None] = None
    #: The server's vectors that go down with the model, and how many more come up with an update.
    broadcast: ClassVar[tuple[str, ...]] = ()
    extra_uploads: ClassVar[int] = 0
    #: How many of its `broadcast` vectors each client is sent, if not all.
    extra_downloads: ClassVar[int | None] = None
    #: The segments for whose clients it attacks. It must leave all other clients as they are.
    attacking_segments: ClassVar[tuple[str, ...]] = ()
    #: Columns of the updates table, which `upload` fills through `local.measured`.
    measured_columns: ClassVar[tuple[str, ...]] = ()
    #: False promises that `upload` never writes into the update, which saves a copy of it.
    writes_into_update: ClassVar[bool] = True
    #: Whether its `upload` is to see what compression has left of the update.
    after_compression: ClassVar[bool] = False
    #: Whether the `sums` of its `combine` are to have the "global model" and the "total weight".
    reads_model: ClassVar[bool] = False
    #: The `algorithm.weighting` and the `round.selection` that it needs, and the keys of `[local]`
    #: that it overrules.
    own_weighting: ClassVar[str | None] = None
    own_selection: ClassVar[str | None] = None
    local_keys: ClassVar[dict[str, Any]] = {}

    # Before the run.

    def own_schedule(self) -> Schedule | None:
        """The schedule that it needs, in place of synchronous rounds."""
        return None

    def kept_parameters(self, parameters: Parameters) -> Iterable[str]:
        """The names of the parameters that never leave a client. The server's copies never move."""
        return ()

    def upload_bytes(self, values: int, width: int) -> int:
        """The size of an upload of `values` numbers, each `width` bytes wide before encoding."""
        return values * width

    # On the server, as clients are invited.

    def begin_round(self, number: int, state: Vectors) -> None:
        """Change its `server_state`, before anything is sent. It runs in every round."""

    def assign(
        self, steps: Ints, lr: Floats, invited: Invited, memory: Memory
    ) -> tuple[Ints, Floats]:
        """[clients] each: the steps that the invited clients are to take, and their rates."""
        return steps, lr

    def parameter_mask(self, segment: str, number: int, parameters: Parameters) -> Tensor | None:
        """[parameters] True for what a segment's clients hold in this round; `None` for all.

        The server and the clients each call it, so it must depend on its arguments alone.
        """
        return None

    # On the clients.

    def parameter_scale(self, segment: str, number: int, parameters: Parameters) -> Tensor | None:
        """[parameters] Factors on a segment's parameters in its training's forward passes."""
        return None

    def chooses_rows(self, number: int) -> bool:
        """Whether `rows` is to be called in this round."""
        return False

    def rows(self, chosen: Tensor, outputs: Tensor, losses: Tensor, along: float) -> Tensor:
        """[rows] Which of one client's rows an epoch trains on.

        `outputs` and `losses` are the global model's. `along` is e / E, for epoch e from 1 to E.
        """
        return chosen

    def relabel(self, y: Tensor, segment: str, outputs: int) -> Tensor:
        """Some of a segment's training targets, in any shape, as its clients are to see them.

        `outputs` is the data's number of classes, or of values to predict.
        """
        return y

    def initial_model(self, model: Tensor, local: Local) -> Tensor:
        """[clients, parameters] The models that the first step starts from."""
        return model

    def loss_term(self, forward: Forward, local: Local) -> Tensor | float:
        """One number that is added to a client's mean loss on a batch."""
        return 0.0

    def gradient_shift(self, local: Local) -> tuple[float, Tensor | None]:
        """μ and an offset, [clients, parameters]: each step's gradient gains μ (y − x) + offset.

        It is called once a round. A stack takes such steps without ever storing a gradient.
        """
        return 0.0, None

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        """[clients, parameters] The direction of one step. It may be changed in place."""
        return gradient

    def as_optimizer(self) -> dict[str, Any] | None:
        """If `gradient` does just what torch's SGD or Adam does, the keywords for that.

        They are `weight_decay`, and `momentum` or else `betas` and `eps`. Fused steps are then
        taken wherever they can be, and `gradient` is not called.
        """
        return None

    def upload(self, update: Tensor, local: Local) -> Tensor:
        """[clients, parameters] What the clients send, once their steps are done."""
        return update

    # On the server, once the round has closed.

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        """[clients] The weights of the uploads, which start as ones. It must not change `memory`.

        If clients fail, it is called again without them.
        """
        return weights

    def intercept(self, updates: Tensor, cohort: Cohort, memory: Memory) -> Tensor:
        """[clients, parameters] The uploads that the server gets. They may be changed in place.

        As with `aggregate`, every upload must then go to the driver.
        """
        return updates

    def aggregate(
        self, updates: Tensor, weights: Tensor, cohort: Cohort, memory: Memory
    ) -> Tensor | tuple[Tensor, Tensor]:
        """[parameters] The round's update, from [clients, parameters] uploads and their weights.

        A rule that overrides this needs every upload at the driver, and not one sum per actor.
        """
        return weights @ updates

    def server_noise(self, number: int, size: int) -> Floats | None:
        """[size] Noise to add to the shared parameters' update, even in an empty round."""
        return None

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        """[parameters] The round's update, corrected by the extra values that the clients sent."""
        return update

    def step(self, update: Tensor, state: Vectors) -> Tensor:
        """[parameters] The server's move."""
        return update

    def record(self, weights: Floats, cohort: Cohort, memory: Memory) -> None:
        """Remember the round, once it is committed, in this rule's own `memory`."""

    # At the run's end.

    def personal_models(self, shared: Tensor, state: Vectors, is_new: Tensor) -> Tensor:
        """[clients, parameters] Each client's own model, from its state, as a new tensor."""
        return shared.repeat(len(is_new), 1)

    def notes(self, memory: Memory, rounds: int) -> list[str]:
        """Warnings for the user."""
        return []


HOOKS = tuple(name for name, each in vars(Rule).items() if callable(each) and name[0] != "_")
# A rule with one of these is shown each of a round's uploads, and not only their sum.
ON_ALL_UPLOADS = ("intercept", "aggregate")


def having(rules: Iterable[Rule], *hooks: str) -> list[Rule]:
    """The rules that override any of these hooks."""
    return [rule for rule in rules if overrides(rule, *hooks)]


def receiving_places(rules: Iterable[Rule]) -> list[int]:
    """Where the rules' `receives_model` vectors are, among all of a client's state."""
    names = [(name, rule.receives_model) for rule in rules for name in rule.client_state]
    return [place for place, (name, receives) in enumerate(names) if name == receives]
