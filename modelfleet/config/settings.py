"""The whole of fleet.toml."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Self

from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, model_validator

from modelfleet.config.base import Budget, Name, Section
from modelfleet.config.models import ModelSettings
from modelfleet.config.notices import FleetNotices
from modelfleet.config.parsing import nearest, parse
from modelfleet.config.records import FleetHosts
from modelfleet.config.requirements import FleetPolicies
from modelfleet.config.routes import RouteSettings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Job

_MIB = 2**20


class Limits(Section):
    body: ByteSize = ByteSize(64 * _MIB)  # of one request
    nesting: PositiveInt = 64  # of one request's JSON
    upload: ByteSize = ByteSize(200 * _MIB)  # of one file
    files: ByteSize = ByteSize(2048 * _MIB)  # of all stored files
    backlog: ByteSize = ByteSize(2048 * _MIB)  # of all the jobs that have not ended
    deadline: PositiveFloat = 7 * 24 * 3600  # seconds that a job may take
    retention: PositiveFloat = 24 * 3600  # seconds that a job is kept after it has ended
    file_retention: PositiveFloat = 30 * 24 * 3600  # seconds that a file or a batch is kept
    lease: PositiveFloat = 5  # seconds of silence after which a worker counts as dead


class Settings(FleetPolicies, FleetHosts, FleetNotices):
    models: dict[Name, ModelSettings] = Field(default_factory=dict)
    routes: dict[Name, RouteSettings] = Field(default_factory=dict)
    budget: Budget | None = None
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _routes_name_permitted_models(self) -> Self:
        for name, route in self.routes.items():
            # A consultant with a release rule sees only what that rule lets past the boundary.
            released = route.consult.releases if route.consult else {}
            for model in route.named_models:
                if model not in self.models:
                    raise ValueError(f"routes.{name}: no model is named {model!r}{nearest(model, self.models)}")
                if self.models[model].cloud and route.boundary != "cloud" and model not in released:
                    raise ValueError(
                        f"routes.{name}: {model!r} is a cloud model, but the route's boundary is {route.boundary!r}. "
                        'Set boundary = "cloud" if its content may leave the fleet'
                    )
        return self

    def route_of(self, job: Job) -> RouteSettings:
        """A job that is pinned to a model outside any route gets the defaults."""
        return self.route(job.route) if job.route else RouteSettings(primary=job.pin, boundary=job.boundary)

    def route(self, name: str) -> RouteSettings:
        if name not in self.routes:
            raise FleetError("model_not_found", f"No route is named {name[:100]!r}{nearest(name, self.routes)}")
        return self.routes[name]


def read_settings(path: Path) -> Settings:
    """Raises FleetError with the place of each fault."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = parse(Settings, tomllib.loads(text), code="invalid_config")
        if settings.models or settings.routes:
            return settings
        reason = "holds no model and no route. Run `modelfleet init` to write some"
    except FileNotFoundError:
        reason = "no such file. Run `modelfleet init` to write one, or pass --config"
    except UnicodeDecodeError:
        reason = "not UTF-8 text. Save it as UTF-8"
    except tomllib.TOMLDecodeError as error:
        reason = f"{error}{_culprit(text, str(error))}"
    except (OSError, FleetError) as error:
        reason = str(error)
    raise FleetError("invalid_config", f"{path}: {reason}")


def _culprit(text: str, message: str) -> str:
    """Names the character at a syntax error, which may be invisible. The line itself may hold a pasted key."""
    if not (place := re.search(r"line (\d+), column (\d+)", message)):
        return ""
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return f": found {unicodedata.name(found, repr(found))}" if found else ""
