"""Small settings files."""


def one_model(provider, *, runtime="local", model="", route="", top=""):
    """Route `r`, served by model `m` at a test provider. The other arguments add lines to each part."""
    provider.models.setdefault("m", provider.default)
    if runtime == "cloud":
        model += '\nprice = { request = "0.01" }'
        route += '\nboundary = "cloud"'
    return f"""{top}
[models.m]
adapter = "openai"
runtime = "{runtime}"
url = "{provider.url}/v1"
model = "m"
{model}
[routes.r]
primary = "m"
{route}
"""
