"""An operator's orders to a route's vetting, checked against what exists."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from modelfleet.config.parsing import nearest
from modelfleet.config.routes import RouteSettings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.routing_plan import Controls


def pin(controls: Controls, route: RouteSettings, class_id: str, way: str) -> Controls:
    """`way` is the primary, a secondary, two secondaries joined by `+`, or a secondary and `@` a confidence."""
    if way == route.primary or (way == "primary" and way not in route.secondaries):
        return replace(controls, pins=controls.pins | {class_id: ""})
    named, at, confidence = way.partition("@")
    models = [known(model, "secondary", route.secondaries) for model in named.split("+")]
    try:
        sound = len(models) == 1 and 0 < float(confidence) < 1 if at else len(set(models)) == len(models) <= 2
    except ValueError:
        sound = False
    if not sound:
        raise FleetError("invalid_request", f"{way[:100]!r} is no way of serving. Write MODEL, A+B or MODEL@0.9")
    for model, where in controls.bans:
        if model in models and where in ("", class_id):
            raise FleetError("conflict", f"{model} is banned there. Lift that with --unban first")
    way = f"{named}@{float(confidence)}" if at else "+".join(sorted(models, key=route.secondaries.index))
    return replace(controls, pins=controls.pins | {class_id: way})


def unpin(controls: Controls, class_id: str) -> Controls:
    known(class_id, "pinned class", controls.pins)
    return replace(controls, pins={name: way for name, way in controls.pins.items() if name != class_id})


def ban(controls: Controls, route: RouteSettings, model: str, class_id: str = "") -> Controls:
    added = (known(model, "secondary", route.secondaries), class_id)
    return replace(controls, bans=tuple(dict.fromkeys((*controls.bans, added))))


def unban(controls: Controls, model: str, class_id: str = "") -> Controls:
    """Without a class, it lifts all of the model's bans."""
    kept = tuple(each for each in controls.bans if each[0] != model or class_id not in ("", each[1]))
    if kept == controls.bans:
        raise FleetError("not_found", f"There is no such ban on {model[:100]!r}")
    return replace(controls, bans=kept)


def roll_back(controls: Controls, version: int, versions: Mapping[int, dict[str, str]]) -> Controls:
    """Version 0 is the empty plan."""
    if version and version not in versions:
        raise FleetError("not_found", f"Version {version} is not kept. See `modelfleet plan --history`")
    return replace(controls, rollback=version, held=versions.get(version, {}))


def resume(controls: Controls) -> Controls:
    return replace(controls, rollback=None, held={})


def known(name: str, what: str, names: Collection[str]) -> str:
    if name not in names:
        raise FleetError("not_found", f"The route has no {what} named {name[:100]!r}{nearest(name, names)}")
    return name
