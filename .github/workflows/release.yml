name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: write
      packages: write
    # The archives run wherever glibc is as new as Debian 12's. Debian's apt also has arm64's libraries.
    container:
      image: docker.io/library/rust:1.95-bookworm
      # buildah makes mounts and namespaces.
      options: --privileged
    env:
      # The container's own files are on an overlay, which cannot hold another.
      STORAGE_DRIVER: vfs
      # skopeo and Helm share one login.
      REGISTRY_AUTH_FILE: /tmp/registry-login.json
      HELM_REGISTRY_CONFIG: /tmp/registry-login.json
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make check-tag TAG="$GITHUB_REF_NAME"
      - run: apt-get update && apt-get install -y python3-venv && tools/install gh skopeo
      - run: make dist REPOSITORY="ghcr.io/$GITHUB_REPOSITORY"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          echo "$GH_TOKEN" | skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          make publish
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes target/dist/files/*
