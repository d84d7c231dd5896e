# docker compose -f docker-compose.yml -f docker-compose.review.yml up
# In .env, set POSTGRES_PASSWORD, DEMUR_REVIEWER_KEYS and DEMUR_OPERATOR_KEYS.
services:
  demur:
    environment:
      DEMUR_DATABASE: postgresql://demur@postgres/demur
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17.6
    user: postgres
    # Terse errors quote no row, and so no case id.
    command: [postgres, -c, log_error_verbosity=terse]
    environment:
      POSTGRES_USER: demur
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, demur]
      interval: 5s
    volumes: [reviews:/var/lib/postgresql/data]
    read_only: true
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    mem_limit: 1g

volumes:
  reviews:
