# A whole fleet on one Docker host. docs/deploy.md has the steps.
name: modelfleet

x-environment: &environment
  MODELFLEET_REDIS_URL: redis://:${REDIS_PASSWORD:?Put REDIS_PASSWORD in .env, as docs/deploy.md shows}@redis:6379/0
  MODELFLEET_HEARTBEAT: /tmp/heartbeat
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

x-image: &image
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-role: &role
  <<: *image
  restart: unless-stopped
  stop_grace_period: 630s # the longest attempt, by default, and a little more
  environment: *environment
  depends_on:
    redis: { condition: service_healthy }
    keys: { condition: service_completed_successfully }
  healthcheck: &beating
    test: [CMD-SHELL, 'find "$$MODELFLEET_HEARTBEAT" -newermt "30 seconds ago" | grep -q .']
    interval: 10s
    timeout: 5s
    start_period: 30s

x-ollama: &ollama
  image: ollama/ollama:0.24.0
  restart: unless-stopped
  environment:
    OLLAMA_HOST: 127.0.0.1:11434 # reached only by the host workers that share its network
    OLLAMA_NO_CLOUD: "1"
    OLLAMA_NUM_PARALLEL: "4"
  volumes: ["models:/root/.ollama"]
  healthcheck:
    <<: *beating
    test: [CMD, ollama, list]

services:
  redis:
    image: valkey/valkey:9.0
    restart: unless-stopped
    command: >-
      valkey-server --requirepass ${REDIS_PASSWORD}
      --appendonly yes --appendfsync always --save "" --rdbcompression no --maxmemory-policy noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["store:/data"]
    healthcheck:
      <<: *beating
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]
      interval: 2s

  # Makes the fleet's keys once, hands each role its own, and exits. It alone ever sees them all.
  keys:
    <<: *image
    network_mode: none
    command:
      - sh
      - -ec
      - |
        modelfleet keys init
        for role in route vet cloud front; do modelfleet keys issue $$role /issued/$$role; done
        for host in host host-gpu; do modelfleet keys enrol $$host /issued/$$host; done
    volumes:
      - operator-keys:/data
      - route-keys:/issued/route
      - vet-keys:/issued/vet
      - cloud-keys:/issued/cloud
      - front-keys:/issued/front
      - host-keys:/issued/host
      - host-gpu-keys:/issued/host-gpu

  router:
    <<: *role
    command: modelfleet worker route
    environment:
      <<: *environment
      MODELFLEET_WEBHOOK_SECRET: ${MODELFLEET_WEBHOOK_SECRET:-}
    # The folder and not the file, which an editor would replace behind the mount.
    volumes: ["route-keys:/data:ro", "./deploy/config:/config:ro"]

  vet:
    <<: *role
    command: modelfleet worker vet
    volumes: ["vet-keys:/data:ro"]

  cloud:
    <<: *role
    command: modelfleet worker cloud
    environment:
      <<: *environment
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
    volumes: ["cloud-keys:/data:ro"]

  front:
    <<: *role
    command: modelfleet serve --host 0.0.0.0 --port 8750
    ports: ["127.0.0.1:${FRONT_PORTS:-8750}:8750"] # a range, such as 8750-8753, to scale it
    volumes: ["front-keys:/data:ro"]
    healthcheck:
      <<: *beating
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8750/healthz')"]

  ollama: *ollama

  host:
    <<: *role
    command: modelfleet worker host
    network_mode: service:ollama
    volumes: ["host-keys:/data:ro"]

  ollama-gpu:
    <<: *ollama
    profiles: [gpu]
    gpus: all

  host-gpu:
    <<: *role
    profiles: [gpu]
    command: modelfleet worker host
    network_mode: service:ollama-gpu
    gpus: all # to read its memory, heat and energy
    volumes: ["host-gpu-keys:/data:ro"]

  flower:
    <<: *role
    command: modelfleet flower --host 0.0.0.0 --port 5555
    environment:
      <<: *environment
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?Put FLOWER_PASSWORD in .env, as docs/deploy.md shows}
    ports: ["127.0.0.1:${FLOWER_PORTS:-5555}:5555"]
    healthcheck:
      <<: *beating
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]

  jaeger:
    image: jaegertracing/all-in-one:1.76.0
    profiles: [tracing]
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *beating
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:14269/"]

volumes:
  store:
  models:
  operator-keys:
  route-keys:
  vet-keys:
  cloud-keys:
  front-keys:
  host-keys:
  host-gpu-keys:
