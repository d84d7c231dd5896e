# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  demur:
    build:
      target: torch
      args:
        TORCH_INDEX_URL: https://download.pytorch.org/whl/cu130
    environment:
      DEMUR_DEVICE: cuda  # fail at start rather than fall back to the CPU
    mem_limit: 8g
    memswap_limit: 8g
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
