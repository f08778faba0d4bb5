"""The list of commands: each one's options, and where the function that does its work lies."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from importlib import import_module
from inspect import Parameter, signature
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxcount.cli.commands.classify import ClassifyOptions, DemoOptions
from jaxcount.cli.commands.cluster import ClusterOptions
from jaxcount.cli.commands.compare import CompareOptions
from jaxcount.cli.commands.discover import DiscoverOptions
from jaxcount.cli.commands.diversity import DiversityOptions
from jaxcount.cli.commands.fit import FitOptions
from jaxcount.cli.commands.inspect import InspectOptions
from jaxcount.cli.commands.power import PowerOptions
from jaxcount.cli.commands.predict import PredictOptions
from jaxcount.cli.commands.regimes import RegimesOptions
from jaxcount.cli.commands.run import RunOptions
from jaxcount.cli.commands.simulate import SimulateOptions
from jaxcount.cli.commands.topics import TopicsOptions

if TYPE_CHECKING:
    from jaxcount.cli.reports.report import Monitor, Report


def _parameters(group: type) -> Iterator[Parameter]:
    for parameter in signature(group).parameters.values():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            yield from _parameters(parameter.annotation)
        else:
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY)


def _filled(group: Any, arguments: dict[str, Any]) -> Any:
    values = {}
    for field in fields(group):
        is_group = is_dataclass(field.type)
        values[field.name] = _filled(field.type, arguments) if is_group else arguments[field.name]
    return group(**values)


class Command(NamedTuple):
    """One command.

    Attributes:
        options: the dataclass of its options, from `cli.commands`.
        module: the module of `cli` that does its work. It is imported only when the command runs,
            so that help does not wait for JAX. It has a function ``<name>_reports``, and lists the
            files that the command may write as ``TABLES`` and ``PICTURES``.
        uses_jax: whether JAX's back end must start.
    """

    name: str
    options: type
    module: str
    uses_jax: bool = True

    @property
    def parameters(self) -> list[Parameter]:
        """Every option, with those of the nested groups in their place."""
        return list(_parameters(self.options))

    def options_from(self, arguments: dict[str, Any]) -> Any:
        """The dataclass of options, from a value for each of `parameters`."""
        return _filled(self.options, arguments)

    def imported(self) -> ModuleType:
        return import_module(f"jaxcount.cli.{self.module}")

    def reports(self, options: object, monitor: "Monitor") -> Iterator["Report"]:
        """The command's work, which is done as its reports are asked for."""
        return getattr(self.imported(), f"{self.name}_reports")(options, monitor)


COMMANDS = {
    command.name: command
    for command in (
        Command("inspect", InspectOptions, "reports.inspection_report", uses_jax=False),
        Command("classify", ClassifyOptions, "reports.classification_report"),
        Command("fit", FitOptions, "reports.fit_report"),
        Command("discover", DiscoverOptions, "reports.discovery_report", uses_jax=False),
        Command("diversity", DiversityOptions, "reports.diversity_report", uses_jax=False),
        Command("compare", CompareOptions, "reports.effect_report"),
        Command("power", PowerOptions, "reports.power_report"),
        Command("topics", TopicsOptions, "reports.topic_report"),
        Command("cluster", ClusterOptions, "reports.cluster_report", uses_jax=False),
        Command("regimes", RegimesOptions, "reports.regime_report"),
        Command("predict", PredictOptions, "reports.prediction_report"),
        Command("run", RunOptions, "run"),
        Command("simulate", SimulateOptions, "reports.simulation_report"),
        Command("demo", DemoOptions, "reports.classification_report"),
    )
}
