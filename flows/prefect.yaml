# The deployments of `daskforest serve configs/scheduled.toml`, for a work pool. From the root of
# the checkout, which the pool's workers must see at the same path:
#
#     prefect worker start --pool daskforest --type process --limit 1 &
#     prefect deploy --all --prefect-file flows/prefect.yaml
#
# Runs start in a temporary folder, so every path is absolute, or a URL.
name: daskforest

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

deployments:
  - name: scheduled
    entrypoint: flows/entry.py:retrain_flow
    work_pool:
      name: daskforest
    # There is no concurrency limit: a run that finds another in `out` ends as Skipped.
    schedules:
      - cron: "0 2 * * *"
        timezone: America/New_York
    parameters:
      options:
        data: "{{ $PWD }}/data/flights"
        target: delayed
        out: "{{ $PWD }}/runs/nightly"
        time: date
        group: date
        holdout: 30 days
        min_samples_leaf: 5
        batch_trees: 25
      promotion:
        max_error: 0.23
        max_error_increase: 0.05
        keep_runs: 14

  - name: scheduled
    entrypoint: flows/entry.py:score_flow
    work_pool:
      name: daskforest
    # A pool does not order runs that are due together, so scoring is due a minute later.
    schedules:
      - cron: "1 2 * * *"
        timezone: America/New_York
    parameters:
      options:
        run: "{{ $PWD }}/runs/nightly/latest"
        data: "{{ $PWD }}/data/flights"
        out: "{{ $PWD }}/runs/nightly-scores"
        overwrite: true
