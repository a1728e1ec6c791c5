# Orthanc with the plugin. Ports are on loopback until FIRSTREAD_ADDRESS names an address.
services:
  orthanc:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: orthanc
    init: true
    restart: unless-stopped
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?choose a password of letters and digits for the user admin}
    ports:
      - ${FIRSTREAD_ADDRESS:-127.0.0.1}:4242:4242
      - ${FIRSTREAD_ADDRESS:-127.0.0.1}:8042:8042
    volumes:
      - orthanc:/var/lib/orthanc
      - ./firstread.toml:/etc/orthanc/firstread.toml:ro

volumes:
  orthanc:
