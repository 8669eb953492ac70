# Three nodes of `zabfast run`, or with `--profile serve` three of `zabfast serve`. They share one
# machine, so this is for trying zabfast out. Keep the secrets for the next start.
#   export ZABFAST_SECRET=$(openssl rand -hex 32) ZABFAST_CLIENT_SECRET=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml --profile run up
name: zabfast

x-node: &node
  build: ..
  restart: on-failure

x-run: &run
  <<: *node
  profiles: [run]
  command: [run, "jobs:Jobs"]
  secrets: [members, clients]
  healthcheck:
    test: [CMD, zabfast, status, "127.0.0.1:7001", --check]

x-settings: &settings
  ZABFAST_VOTERS: 1=run-1:7001,2=run-2:7001,3=run-3:7001
  ZABFAST_LISTEN: 0.0.0.0:7001
  ZABFAST_SECRET_FILE: /run/secrets/members
  ZABFAST_CLIENT_SECRET_FILE: /run/secrets/clients

x-serve: &serve
  <<: *node
  profiles: [serve]
  entrypoint: [sh, -c]
  command:
    - mkdir -p /data/node && echo $$ID > /data/node/myid && exec zabfast serve /conf/zoo.cfg
  secrets: [members]
  configs: [{ source: zoo, target: /conf/zoo.cfg }]
  healthcheck:
    test: [CMD, zabfast, status, /conf/zoo.cfg, --check]

services:
  run-1:
    <<: *run
    environment: { <<: *settings, ZABFAST_ID: "1" }
    volumes: ["run-1:/data"]
    ports: ["127.0.0.1:7001:7001"]
  run-2:
    <<: *run
    environment: { <<: *settings, ZABFAST_ID: "2" }
    volumes: ["run-2:/data"]
    ports: ["127.0.0.1:7002:7001"]
  run-3:
    <<: *run
    environment: { <<: *settings, ZABFAST_ID: "3" }
    volumes: ["run-3:/data"]
    ports: ["127.0.0.1:7003:7001"]
  serve-1:
    <<: *serve
    environment: { ID: "1" }
    volumes: ["serve-1:/data"]
    ports: ["127.0.0.1:2181:2181"]
  serve-2:
    <<: *serve
    environment: { ID: "2" }
    volumes: ["serve-2:/data"]
    ports: ["127.0.0.1:2182:2181"]
  serve-3:
    <<: *serve
    environment: { ID: "3" }
    volumes: ["serve-3:/data"]
    ports: ["127.0.0.1:2183:2181"]

configs:
  zoo:
    content: |
      dataDir=/data/node
      clientPort=2181
      standaloneEnabled=false
      quorumListenOnAllIPs=true
      zabfast.secretFile=/run/secrets/members
      server.1=serve-1:2888:3888
      server.2=serve-2:2888:3888
      server.3=serve-3:2888:3888

secrets:
  members: { environment: ZABFAST_SECRET }
  clients: { environment: ZABFAST_CLIENT_SECRET }

volumes:
  run-1:
  run-2:
  run-3:
  serve-1:
  serve-2:
  serve-3:
