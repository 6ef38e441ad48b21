# BUNDLE=/srv/systemone/bundle docker compose -f deploy/compose.yaml up --detach
name: systemone

services:
  systemone:
    image: systemone:0.2.0
    build:
      context: ..
      dockerfile: Dockerfile.cuda
    # The image is built locally. A registry's image of the same name would be someone else's.
    pull_policy: never
    command: [serve, --bundle, /bundle]
    environment:
      # Docker's networks. A proxy on the host reaches the container from one of them too.
      SYSTEMONE_SERVER_TRUSTED_PROXIES: 172.16.0.0/12,192.168.0.0/16
    ports:
      # Make a key before you publish this beyond loopback.
      - 127.0.0.1:8000:8000
    volumes:
      - type: bind
        source: ${BUNDLE:?set BUNDLE to the folder of a bundle}
        target: /bundle
        read_only: true
      - data:/data
      - cache:/home/systemone
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    shm_size: 2gb
    init: true
    restart: unless-stopped
    # Longer than server.shutdown_seconds.
    stop_grace_period: 45s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      # This driver rotates its files.
      driver: local

volumes:
  data:
  cache:
