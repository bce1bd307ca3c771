"""Simulated models that do arithmetic."""

import operator
import re

from modelfleet.testing import Fault

OPERATIONS = {"Add": operator.add, "Subtract": operator.sub, "Multiply": operator.mul, "Divide": operator.floordiv}


def prompt(random):
    return f"Compute {random.choice(list(OPERATIONS))}({random.randrange(10, 1000)}, {random.randrange(1, 100)})"


def calculator(*known, error=0):
    def reply(request):
        asked = re.fullmatch(r"Compute (\w+)\((\d+), (\d+)\)", request.prompt)
        if not asked or asked[1] not in known:
            return Fault("bad_request")
        return str(OPERATIONS[asked[1]](int(asked[2]), int(asked[3])) + error)

    return reply


def install(provider, *, faulty_add=False):
    provider.model("primary", reply=calculator(*OPERATIONS), first_token=0.020)
    for name in OPERATIONS:
        provider.model(name.lower(), reply=calculator(name, error=int(faulty_add and name == "Add")), first_token=0.002)
