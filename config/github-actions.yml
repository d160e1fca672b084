# Terraform through poolshim. Copy this to .github/workflows/, and keep the jobs that you need.
# Set the secret DIGITALOCEAN_TOKEN, and the variables SHIM_RELEASE_URL (where a release's archives
# are) and SHIM_SHA256 (the archive's checksum) or, for a sidecar, SHIM_IMAGE. See docs/pipelines.md.
name: Cluster

on:
  workflow_dispatch:
    inputs:
      job:
        description: What to run
        type: choice
        options: [apply, sidecar-resize, sidecar-destroy]

permissions:
  contents: read

concurrency: cluster

env:
  DIGITALOCEAN_TOKEN: ${{ secrets.DIGITALOCEAN_TOKEN }}
  TF_INPUT: "false"

jobs:
  # Prefer this: the plan itself changes only the pool, and `destroy` needs no setting.
  apply:
    if: inputs.job == 'apply'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      - name: Install poolshim
        shell: bash
        env:
          SHIM_RELEASE_URL: ${{ vars.SHIM_RELEASE_URL }}
          SHIM_SHA256: ${{ vars.SHIM_SHA256 }}
        run: |
          cd "$RUNNER_TEMP"
          curl -fsSL -o poolshim.tar.gz "$SHIM_RELEASE_URL/poolshim-linux-x86_64.tar.gz"
          echo "${SHIM_SHA256:?}  poolshim.tar.gz" | sha256sum -c -
          tar -xzf poolshim.tar.gz
          echo "$RUNNER_TEMP/poolshim" >>"$GITHUB_PATH"
      - run: terraform init
      - run: poolshim run -- terraform apply -auto-approve

  sidecar-resize:
    if: inputs.job == 'sidecar-resize'
    runs-on: ubuntu-24.04
    services:
      poolshim:
        image: ${{ vars.SHIM_IMAGE }}
        ports: ["127.0.0.1:7800:7800", "127.0.0.1:7801:7801"]
        env:
          POOLSHIM_CLOUDS__DIGITALOCEAN__DELETES: hold
    env:
      DIGITALOCEAN_API_URL: http://127.0.0.1:7801
    steps:
      - uses: actions/checkout@v5
      - uses: hashicorp/setup-terraform@v3
      - run: terraform init
      - run: terraform apply -auto-approve
      - name: Fail if a delete is still held, or a replacement is unfinished
        if: ${{ !cancelled() }}
        run: curl -sS --fail-with-body http://127.0.0.1:7800/settled

  sidecar-destroy:
    if: inputs.job == 'sidecar-destroy'
    runs-on: ubuntu-24.04
    services:
      poolshim:
        image: ${{ vars.SHIM_IMAGE }}
        ports: ["127.0.0.1:7801:7801"]
        env:
          POOLSHIM_CLOUDS__DIGITALOCEAN__DELETES: forward
    env:
      DIGITALOCEAN_API_URL: http://127.0.0.1:7801
    steps:
      - uses: actions/checkout@v5
      - uses: hashicorp/setup-terraform@v3
      - run: terraform init
      - run: terraform destroy -auto-approve
