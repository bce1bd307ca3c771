"""A fast model classifies tickets, and the large one sees only the uncertain. Run: python -m examples.triage"""

from examples.simulation import fleet_of
from modelfleet import Client
from modelfleet.testing import Provider, Reply

TASK = "Answer billing, delivery or account. Ticket: "
# What the simulated fast model says to each ticket, and how sure it is.
TICKETS = {
    "I was charged twice.": Reply("billing", confidence=0.99),
    "My parcel has not come.": Reply("Delivery.", confidence=0.97),
    "I cannot sign in.": Reply("account", confidence=0.98),
    "It never came, yet you took my money.": Reply("delivery", confidence=0.55),
    "Give me my money back.": Reply("refund", confidence=0.95),
}

with Provider() as local, Provider(reply="billing") as cloud:
    local.model("qwen3:1.7b", reply=lambda request: TICKETS.get(request.prompt.removeprefix(TASK), "Ready."))
    with fleet_of(__file__, local=local, cloud=cloud), Client() as fleet:
        for ticket in TICKETS:
            result = fleet.submit("tickets", TASK + ticket).result(timeout=60)
            print(f"{result.text:9} by {result.model:6} {ticket}")
    print("\nThe large model saw:", [request.prompt.removeprefix(TASK) for request in cloud.requests])
