# Adds PostgreSQL and workers: docker compose -f compose.yaml -f compose.workers.yaml up
x-database: &database
  FIRSTREAD_DATABASE: postgresql://firstread:${POSTGRES_PASSWORD:?choose a password of letters and digits}@postgres/firstread

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: firstread
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data

  orthanc:
    depends_on: [postgres]
    environment: *database
    volumes:
      - ./firstread.workers.toml:/etc/orthanc/firstread.toml:ro

  worker:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: node
    command: [worker, --config, /etc/firstread.toml, --state, /var/lib/firstread]
    init: true
    restart: unless-stopped
    depends_on: [orthanc]
    deploy:
      replicas: 2
    environment:
      <<: *database
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD}
    volumes:
      - ./firstread.workers.toml:/etc/firstread.toml:ro

volumes:
  postgres:
