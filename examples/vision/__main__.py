"""Two vision models are compared on 500 labelled images, and neither is activated. Run: python -m examples.vision"""

import base64
import json
import random
import struct
import zlib

from examples.simulation import fleet_of, modelfleet
from modelfleet.testing import Provider

COLOURS = ("red", "green", "blue")
SIDE = 8


def picture(colour, chance):
    """A PNG of noise, with a faint tint of one colour."""
    pixels = [[chance.randrange(200) + 30 * (tint == colour) for tint in COLOURS * SIDE] for _ in range(SIDE)]
    chunks = {
        b"IHDR": struct.pack(">2I5B", SIDE, SIDE, 8, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(bytes([0, *row]) for row in pixels)),
        b"IEND": b"",
    }
    packed = (struct.pack(f">I4s{len(d)}sI", len(d), name, d, zlib.crc32(name + d)) for name, d in chunks.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(packed)


def seeing(rows):
    """A simulated model that adds up the colours in so many rows of the image that it is sent."""

    def reply(request):
        images = request.body["messages"][-1].get("images")
        if not images or "tint" not in request.prompt:
            return "Ready."
        data = zlib.decompressobj().decompress(base64.b64decode(images[0]).partition(b"IDAT")[2])
        lines = [data[row * (3 * SIDE + 1) + 1 :][: 3 * SIDE] for row in range(rows)]
        return max(COLOURS, key=lambda colour: sum(sum(line[COLOURS.index(colour) :: 3]) for line in lines))

    return reply


with Provider() as local:
    local.model("qwen3-vl:8b", reply=seeing(SIDE), capabilities=("completion", "vision"))
    local.model("gemma3:4b", reply=seeing(1), capabilities=("completion", "vision"))
    with fleet_of(__file__, local=local) as folder:
        chance = random.Random(0)
        with (folder / "labels.jsonl").open("w") as labels:
            for number, colour in enumerate(chance.choices(COLOURS, k=500)):
                (folder / f"{number}.png").write_bytes(picture(colour, chance))
                example = {"prompt": "Is the tint red, green or blue?", "image": f"{number}.png", "expected": colour}
                print(json.dumps(example), file=labels)
        print(modelfleet("compare", "sharp", "blurry", "--examples", folder / "labels.jsonl"))
        print(modelfleet("models"))
