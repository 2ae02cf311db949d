# The pipeline, nightly, on the Kubernetes work pool that infra/ sets up:
#   prefect deploy --prefect-file flows/prefect.yaml --all
name: owd

# The code is in the image, so there is nothing to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /tmp

deployments:
  - name: nightly
    entrypoint: owd_flows.pipeline.pipeline
    parameters:
      workspace: /shared/workspace
      cluster: /etc/owd/cluster.yaml
      scheduled: true
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    work_pool:
      name: owd
