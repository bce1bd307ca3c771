FROM python:3.11-slim AS build
COPY pyproject.toml constraints.txt README.md /source/
COPY modelfleet /source/modelfleet
RUN python -m venv /opt/modelfleet \
    && /opt/modelfleet/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[flower]"

FROM python:3.11-slim
# An empty volume takes its owner from the folder that it is first mounted on.
RUN useradd --uid 10001 --create-home fleet \
    && install -d -o fleet -g fleet -m 700 /data \
        /issued/route /issued/vet /issued/cloud /issued/front /issued/host /issued/host-gpu
COPY --from=build /opt/modelfleet /opt/modelfleet
ENV PATH=/opt/modelfleet/bin:$PATH MODELFLEET_CONFIG=/config/fleet.toml MODELFLEET_DATA=/data
USER 10001
CMD ["modelfleet", "--help"]
