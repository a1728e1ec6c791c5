# Gives Orthanc's node a GPU: docker compose -f compose.yaml -f compose.cuda.yaml up
services:
  orthanc:
    build:
      args:
        FLAVOUR: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
