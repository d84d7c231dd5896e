# docker compose -f docker-compose.yml -f docker-compose.review.yml -f docker-compose.orthanc.yml up
# In .env, set ORTHANC_PASSWORD, and what docker-compose.review.yml asks for.
services:
  demur:
    environment:
      DEMUR_DICOM_PORT: 11112  # not published: only Orthanc reaches it
      DEMUR_DICOM_CALLERS: ${DEMUR_DICOM_CALLERS:-ORTHANC,SCANNER}
      DEMUR_DICOM_PEER: ORTHANC@orthanc:4242

  orthanc:
    image: jodogne/orthanc:1.12.9
    command: [/etc/orthanc/]
    environment:
      DEMUR_ADDRESS: demur
      ORTHANC_STORAGE: /var/lib/orthanc/db
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?Set ORTHANC_PASSWORD in .env}
    ports: ["127.0.0.1:4242:4242", "127.0.0.1:8042:8042"]
    depends_on:
      demur: {condition: service_healthy}  # it does not forward again what Demur missed
    volumes:
      - ./deploy/orthanc:/etc/orthanc:ro
      - orthanc:/var/lib/orthanc/db
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    mem_limit: 1g

volumes:
  orthanc:
