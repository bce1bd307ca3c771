"""Reads what vetting has found, for `modelfleet plan`, the status page and metrics."""

from heapq import nlargest

from modelfleet.config.settings import Settings
from modelfleet.store import vetting_state
from modelfleet.store.connection import Store
from modelfleet.vetting.report import RouteReport, report


async def overview(store: Store, settings: Settings, *, most: int | None = 50) -> list[RouteReport]:
    """Every vetted route, each with its `most` busiest classes of late, or with all."""
    vetted = [name for name, route in settings.routes.items() if route.vetted]
    return [await route_report(store, settings, name, most=most) for name in vetted]


async def route_report(store: Store, settings: Settings, route: str, *, most: int | None = 50) -> RouteReport:
    state, controls = await vetting_state.read_state(store, route), await vetting_state.read_controls(store, route)
    counts = state.mix.counts
    few = most is None or state.classes <= most
    names = (
        None if few else nlargest(most or 0, counts.keys() | state.ways.keys(), key=lambda name: counts.get(name, 0))
    )
    classes = await vetting_state.read_classes(store, route, names)
    return report(route, settings.routes[route], state, classes, controls, store.now())
