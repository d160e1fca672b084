# Terraform through poolshim. Copy this to .gitlab-ci.yml, and keep the jobs that you need.
# Set the CI/CD variables DIGITALOCEAN_TOKEN, and SHIM_RELEASE_URL (where a release's archives are)
# and SHIM_SHA256 (the archive's checksum) or, for a sidecar, SHIM_IMAGE. See docs/pipelines.md.

.terraform:
  image:
    name: hashicorp/terraform:1.15
    entrypoint: [""]
  resource_group: cluster
  when: manual
  variables:
    TF_INPUT: "false"
  before_script:
    - terraform init

# Prefer this: the plan itself changes only the pool, and `destroy` needs no setting.
apply:
  extends: .terraform
  script:
    - shim=$(mktemp -d)
    - wget -qO "$shim/poolshim.tar.gz" "$SHIM_RELEASE_URL/poolshim-linux-x86_64.tar.gz"
    - echo "${SHIM_SHA256:?}  $shim/poolshim.tar.gz" | sha256sum -c -
    - tar -xzf "$shim/poolshim.tar.gz" -C "$shim"
    - $shim/poolshim/poolshim run -- terraform apply -auto-approve

# A job's variables reach its services too.
.sidecar:
  extends: .terraform
  services:
    - name: $SHIM_IMAGE
      alias: poolshim
  variables:
    DIGITALOCEAN_API_URL: http://poolshim:7801

sidecar-resize:
  extends: .sidecar
  variables:
    POOLSHIM_CLOUDS__DIGITALOCEAN__DELETES: hold
  script:
    - terraform apply -auto-approve
    # Fails if a delete is still held, or a replacement is unfinished. Not in `after_script`,
    # which cannot fail a job.
    - wget -qO- http://poolshim:7800/settled

sidecar-destroy:
  extends: .sidecar
  variables:
    POOLSHIM_CLOUDS__DIGITALOCEAN__DELETES: forward
  script:
    - terraform destroy -auto-approve
